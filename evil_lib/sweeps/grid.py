"""Which runs methods, seeds, trials and options make. `compare`, the notebooks and plans all ask here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any

import data_prep
from data_prep.catalogue import Source
from data_prep.support.errors import InputError
from data_prep.support.options import Bounds, Seed, convert
from evil_lib.runs.config import option_names

EVERY_DOMAIN = "each"
MOST_RUNS = 200_000
Trials = Annotated[int, Bounds("at least 1 and at most 10,000", lambda value: 1 <= value <= 10_000)]
Seeds = Annotated[int, Bounds("at least 1 and at most 10,000, or a list", lambda value: 1 <= value <= 10_000)]
Variant = tuple[str, dict[str, Any]]  # a method, and one value for each option that is set


@dataclass(frozen=True)
class Axis:
    """Values that an option takes in turn."""

    values: Sequence[Any]


def points(options: Mapping[str, Any], names: Iterable[str]) -> list[dict[str, Any]]:
    """Every combination of those options that are among `names`.

    >>> points({"lr": Axis([0.1, 0.2]), "steps": 5, "sparsity": Axis([0.4, 0.8])}, ["lr", "steps"])
    [{'lr': 0.1, 'steps': 5}, {'lr': 0.2, 'steps': 5}]
    """
    own = {name: options[name] for name in names if name in options}
    axes = (value.values if isinstance(value, Axis) else [value] for value in own.values())
    return [dict(zip(own, values, strict=True)) for values in product(*axes)]


def variants(method: str, options: Mapping[str, Any]) -> list[Variant]:
    """A method takes the options that it has, so an axis that it lacks does not repeat it."""
    return [(method, point) for point in points(options, option_names(method))]


def repeats(chosen: Sequence[Variant], seeds: Sequence[int], trials: int) -> Iterator[Variant]:
    check_size(len(chosen) * len(seeds) * convert("trials", trials, Trials))
    for (method, options), seed, trial in product(chosen, seeds, range(trials)):
        yield method, options | {"seed": seed, "trial": trial}


def check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"The grid has over {MOST_RUNS:,} runs. Use fewer seeds, trials or listed values.")


def seed_list(seeds: int | Iterable[int]) -> list[int]:
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        chosen = list(convert("seeds", seeds, tuple[Seed, ...]))
    else:
        chosen = list(range(convert("seeds", seeds, Seeds)))
    if not chosen or len(set(chosen)) < len(chosen):
        raise InputError(f"seeds must be a count or a list of different seeds, but got {seeds!r}.")
    return chosen


def with_each_test_domain(dataset: Source, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The data's options, once for every test domain that they ask for."""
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
