"""Shortcuts in photographs: tuning on two pairings of classes, and then the test on other data."""

from collections.abc import Iterator, Mapping
from typing import Any

from evil_lib.runs.spec import RunSpec
from evil_lib.studies.records import Records, over_seeds
from evil_lib.studies.settings import BAR, SCENES, STYLE, STYLE_DEVELOPMENT, UNBIASED_STYLE
from evil_lib.studies.tuning import Search

SEEDS = range(5)
DEFAULT_ERM = "erm at its defaults"
RATES: list[dict[str, Any]] = [{}, {"lr": 3e-5}, {"lr": 1e-5}]
HIGHER_RATES: list[dict[str, Any]] = [{}, {"lr": 3e-5}, {"lr": 3e-4}]  # pruning leaves more to relearn
CANDIDATES: dict[str, list[dict[str, Any]]] = {
    "erm": RATES,
    "group-balance": RATES,
    "jtt": [
        {"lr": lr, "jtt_length": length, "jtt_weight": weight}
        for lr, length, weight in ((1e-4, 0.05, 20), (3e-5, 0.15, 20), (1e-5, 0.15, 50))
    ],
    "lff": [*RATES, {"lr": 1e-5, "lff_q": 0.2}],  # a fourth, since at every rate it learns the opposite
    "evil": HIGHER_RATES,
    "sfp": HIGHER_RATES,
}
# The rate that suits the scenes may not suit BAR, so on those two ERM also runs at its defaults.
COMPARED = {
    STYLE: ("erm", "evil", "sfp", "jtt", "lff", "rebalance", "group-balance", "dro", "dfr"),
    UNBIASED_STYLE: ("erm", "rebalance"),
    **dict.fromkeys((SCENES, BAR), ("erm", DEFAULT_ERM, "rebalance")),
}


class OverPairings(Search):
    """Each seed has its own pairing of classes."""

    def _runs_of(self, candidate: Mapping[str, Any]) -> list[RunSpec]:
        return [
            RunSpec(STYLE_DEVELOPMENT[seed], self.method, {**candidate, "seed": seed}) for seed in self.seeds
        ]


SEARCHES = {
    method: OverPairings(STYLE, method, candidates, tuple(STYLE_DEVELOPMENT), "worst_group_accuracy")
    for method, candidates in CANDIDATES.items()
}
# What is best for the worst group of a style may be a poor way to learn ten classes.
ERM_ON_SCENES = Search(f"{SCENES}, split 100", "erm", [*HIGHER_RATES, {"lr": 1e-3}])


def options_of(setting: str, name: str, records: Records) -> Mapping[str, Any]:
    """`rebalance` has its defaults everywhere. BAR is never tuned on, and takes the ERM of the scenes."""
    if name in (DEFAULT_ERM, "rebalance"):
        return {}
    if name == "dro":
        return {"over": "groups", **SEARCHES["group-balance"].best(records)}
    search = SEARCHES["erm" if name == "dfr" else name]
    return (ERM_ON_SCENES if setting in (SCENES, BAR) else search).best(records)


def runs_of(setting: str, name: str, records: Records) -> list[RunSpec]:
    method, options = "erm" if name == DEFAULT_ERM else name, options_of(setting, name, records)
    if setting != SCENES:
        return over_seeds(setting, method, SEEDS, **options)
    return [RunSpec(f"{SCENES}, split {seed}", method, {**options, "seed": seed}) for seed in SEEDS]


def study(records: Records) -> Iterator[list[RunSpec]]:
    tuning = [run for search in (*SEARCHES.values(), ERM_ON_SCENES) for run in search.runs()]
    yield sorted(tuning, key=lambda run: run.dataset)  # a worker holds one setting's data at a time
    yield [
        run
        for setting, names in COMPARED.items()
        for run in sorted(
            (run for name in names for run in runs_of(setting, name, records)), key=lambda run: run.dataset
        )
    ]
