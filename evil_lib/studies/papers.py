"""The studies of the papers' methods and their baselines, on full MNIST."""

from collections.abc import Iterator

from evil_lib.studies.records import Cell, Records, cells
from evil_lib.studies.tuning import Search

TUNED_ON, TUNING_SEEDS, SEEDS = "digit 1.0, 0.9", (100, 101), range(5)
# Every method gets four values of its main option. All share the learning rate that is best for ERM.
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
    "digit 0.99, 0.99": ["erm"],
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
    "rotated": ["erm", "evil", "magnitude-mask"],
    "colored": ["erm", "evil"],
}
UNTUNED = "coral mmd mixup mldg dann cdann mtl sagnet arm rsc mixstyle miro swad"
UNTUNED += " evil-released rigl mrm sparseirm sparseirm+erm"
GATE_WEIGHTS = (0.05, 0.5, 5.0)


def tuned(setting: str, method: str, records: Records, seeds: range = SEEDS) -> list[Cell]:
    # ERM's best learning rate is the default.
    best = SEARCHES[method].best(records) if method in SEARCHES and method != "erm" else {}
    return cells(setting, method, seeds, **best)


def comparison(records: Records) -> Iterator[list[Cell]]:
    yield [cell for search in SEARCHES.values() for cell in search.cells()]
    yield [
        cell
        for setting, methods in COMPARED.items()
        for method in methods
        for cell in tuned(setting, method, records)
    ]


def defaults(_: Records) -> Iterator[list[Cell]]:
    seed = {"seed": TUNING_SEEDS[0]}
    released = [Cell(TUNED_ON, "sfp-released", seed | {"gate_weight": value}) for value in GATE_WEIGHTS]
    yield released + [Cell(TUNED_ON, method, seed) for method in ["erm", *UNTUNED.split()]]
