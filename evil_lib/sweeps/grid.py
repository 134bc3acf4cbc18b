"""Which runs methods, seeds, trials and options make. `compare`, the notebooks and plans all ask here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Annotated, Any

import data_prep
from data_prep.catalogue import Source
from data_prep.support.errors import InputError
from data_prep.support.options import Bounds, Seed, convert

EVERY_DOMAIN = "each"
MOST_RUNS = 200_000
Trials = Annotated[int, Bounds("at least 1 and at most 10,000", lambda value: 1 <= value <= 10_000)]
Seeds = Annotated[int, Bounds("at least 1 and at most 10,000, or a list", lambda value: 1 <= value <= 10_000)]
Variant = tuple[str, dict[str, Any]]  # a method, and one value for each option that is set


def repeats(chosen: Sequence[Variant], seeds: Sequence[int], trials: int) -> Iterator[Variant]:
    """Yields each variant once for every seed and trial."""
    check_size(len(chosen) * len(seeds) * convert("trials", trials, Trials))
    for (method, options), seed, trial in product(chosen, seeds, range(trials)):
        yield method, options | {"seed": seed, "trial": trial}


def check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"The grid has over {MOST_RUNS:,} runs. Use fewer seeds, trials or listed values.")


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    """Returns the seeds that a count or a list stands for."""
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        chosen = list(convert("seeds", seeds, tuple[Seed, ...]))
    else:
        chosen = list(range(convert("seeds", seeds, Seeds)))
    if not chosen or len(set(chosen)) < len(chosen):
        raise InputError(f"seeds must be a count or a list of different seeds, but got {seeds!r}.")
    return chosen


def with_each_test_domain(dataset: Source, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the data's options, once for every test domain that they ask for."""
    others = dict(options)
    wanted = others.pop("test_domain", None)
    if wanted is None:
        return [others]
    if wanted == EVERY_DOMAIN:
        wanted = data_prep.inspect(dataset, **others).counts.index.tolist()
    domains = wanted if isinstance(wanted, list | tuple) else [wanted]
    if not domains:
        raise InputError("test_domain is an empty list. Name a domain, or say each.")
    return [others | {"test_domain": domain} for domain in domains]
