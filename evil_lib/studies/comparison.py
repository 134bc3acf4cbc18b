"""The papers' methods at the library's default scale, which is also that of the study of `rebalance`."""

from collections.abc import Iterator

from evil_lib.runs.spec import RunSpec
from evil_lib.studies.papers import GRID
from evil_lib.studies.records import Records, over_seeds
from evil_lib.studies.tuning import Search

TUNED_ON, TUNING_SEEDS, SEEDS = "digit 1.0, 0.9", (100, 101), range(5)
OTHER_VALUES = {  # than those of the papers' grids
    "erm": (0.001, 0.003, 0.01, 0.03),
    **dict.fromkeys(("sfp", "sfp-all-samples"), (0.05, 0.5, 5.0, 50.0)),
    "sam": (0.02, 0.05, 0.2, 0.5),
}
BASELINES = ("erm", "irm", "rex", "dro", "sam")
COMPARED = {
    "digit unbiased": ["erm"],
    "digit 0.99, 0.99": ["erm", "evil", "sfp"],
    TUNED_ON: [*BASELINES, "evil", "magnitude-mask", "sfp", "sfp-all-samples", "sfp-no-penalty"],
    "background 0.8, 0.6": ["erm", "evil", "sfp"],
}


def search(method: str) -> Search:
    name, values = GRID[method]
    candidates = [{name: value} for value in OTHER_VALUES.get(method, values)]
    return Search(TUNED_ON, method, candidates, TUNING_SEEDS, "balanced_validation_accuracy")


SEARCHES = {method: search(method) for method in ("erm", "sfp", "sfp-all-samples", "evil", *BASELINES)}


def tuned(setting: str, method: str, records: Records, seeds: range = SEEDS) -> list[RunSpec]:
    """The best learning rate is the default one."""
    best = SEARCHES[method].best(records) if method in SEARCHES.keys() - {"erm"} else {}
    return over_seeds(setting, method, seeds, **best)


def study(records: Records) -> Iterator[list[RunSpec]]:
    yield [run for search in SEARCHES.values() for run in search.runs()]
    yield [run for data in COMPARED for method in COMPARED[data] for run in tuned(data, method, records)]
