"""The papers' methods at the library's default scale, which is also that of the study of `rebalance`."""

from collections.abc import Iterator

from evil_lib.studies.records import Cell, Records, cells
from evil_lib.studies.tuning import Search

TUNED_ON, TUNING_SEEDS, SEEDS = "digit 1.0, 0.9", (100, 101), range(5)
GRID = {
    "erm": ("lr", (0.001, 0.003, 0.01, 0.03)),
    "sfp": ("eta", (0.05, 0.5, 5.0, 50.0)),
    "sfp-all-samples": ("eta", (0.05, 0.5, 5.0, 50.0)),
    "evil": ("alpha", (0.02, 0.05, 0.1, 0.2)),
    "irm": ("irm_weight", (0.1, 1.0, 10.0, 100.0)),
    "rex": ("rex_weight", (0.1, 1.0, 10.0, 100.0)),
    "dro": ("dro_eta", (0.001, 0.01, 0.1, 1.0)),
    "sam": ("rho", (0.02, 0.05, 0.2, 0.5)),
}
SEARCHES = {
    method: Search(
        TUNED_ON, method, [{name: value} for value in values], TUNING_SEEDS, "balanced_validation_accuracy"
    )
    for method, (name, values) in GRID.items()
}
COMPARED = {
    "digit unbiased": ["erm"],
    "digit 0.99, 0.99": ["erm", "evil", "sfp"],
    TUNED_ON: [
        "erm",
        "irm",
        "rex",
        "dro",
        "sam",
        "evil",
        "magnitude-mask",
        "sfp",
        "sfp-all-samples",
        "sfp-no-penalty",
    ],
    "background 0.8, 0.6": ["erm", "evil", "sfp"],
}


def tuned(setting: str, method: str, records: Records, seeds: range = SEEDS) -> list[Cell]:
    """The best learning rate is the default one."""
    best = SEARCHES[method].best(records) if method in SEARCHES.keys() - {"erm"} else {}
    return cells(setting, method, seeds, **best)


def study(records: Records) -> Iterator[list[Cell]]:
    yield [cell for search in SEARCHES.values() for cell in search.cells()]
    yield [
        cell
        for setting, methods in COMPARED.items()
        for method in methods
        for cell in tuned(setting, method, records)
    ]
