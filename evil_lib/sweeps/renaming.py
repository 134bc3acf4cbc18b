"""Finding runs whose data has been renamed, or whose defaults have changed, since they began."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_prep.photos.listing import OWN_SOURCES
from evil_lib.runs import store
from evil_lib.runs.spec import NAMING_THE_DATA, RunSpec
from evil_lib.runs.train import with_defaults_of


def as_known_under(out: Path, specs: Sequence[RunSpec]) -> list[RunSpec]:
    """A renamed folder or CSV keeps the name that its runs under `out` have, for those and for new ones.

    Likewise, a method keeps the defaults that its runs there began with.
    """
    begun = list(store.headers(out)) if any(spec.former for spec in specs) else []
    specs = [with_defaults_of(begun, spec) for spec in specs]
    own = [spec for spec in specs if spec.header["data"]["source"] in OWN_SOURCES]
    if all((out / spec.name).exists() for spec in own):
        return list(specs)
    stored = _stored_names(out)
    # By dataset, so that a test domain that has no run yet follows the others.
    former = {spec.dataset: stored[key] for spec in own if (key := _content(spec.header)) in stored}

    def known(spec: RunSpec) -> RunSpec:
        names = stored.get(_content(spec.header), former[spec.dataset])
        choices = [renamed(spec, name) for name in sorted(names)]
        return next((each for each in (spec, *choices) if (out / each.name).exists()), choices[0])

    return [known(spec) if spec.dataset in former else spec for spec in specs]


def renamed(spec: RunSpec, dataset: str) -> RunSpec:
    return replace(spec, header=spec.header | {"config": spec.header["config"] | {"dataset": dataset}})


def _content(record: store.Record) -> str:
    return repr([record["data"][key] for key in ("source", *NAMING_THE_DATA)])


def _stored_names(out: Path) -> dict[str, set[str]]:
    names: dict[str, set[str]] = {}
    for record in store.headers(out):
        names.setdefault(_content(record), set()).add(record["config"]["dataset"])
    return names
