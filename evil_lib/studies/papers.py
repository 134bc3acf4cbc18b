"""The studies of the papers' methods and their baselines, on full MNIST."""

from collections.abc import Iterable, Iterator
from typing import Any

from evil_lib.methods import parse_method
from evil_lib.studies.records import Cell, Records, cells
from evil_lib.studies.tuning import Search

TUNED_ON, TUNING_SEEDS, SEEDS, COSTLY_SEEDS = "digit 1.0, 0.9", (100, 101), range(5), range(3)
BENCHMARKS, SPARSITIES = (TUNED_ON, "colored", "rotated"), (20, 40, 60, 80)
COSTLY = ("PACS", "objects", "rotated, wrn")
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
    "coral": ("coral_weight", (0.1, 1.0, 10.0, 100.0)),
    "mmd": ("mmd_weight", (0.1, 1.0, 10.0, 100.0)),
    "mixup": ("mixup_alpha", (0.05, 0.2, 1.0, 4.0)),
    "mldg": ("mldg_weight", (0.1, 0.3, 1.0, 3.0)),
    "dann": ("dann_weight", (0.01, 0.1, 1.0, 10.0)),
    "cdann": ("dann_weight", (0.01, 0.1, 1.0, 10.0)),
    "mtl": ("mtl_update", (0.1, 0.5, 0.9, 0.99)),
    "sagnet": ("sagnet_weight", (0.01, 0.1, 1.0, 10.0)),
    "arm": ("arm_width", (2, 4, 8, 16)),
    "rsc": ("rsc_features", (0.02, 0.1, 0.33, 0.5)),
    "mixstyle": ("mixstyle_alpha", (0.03, 0.1, 0.3, 1.0)),
    "miro": ("miro_weight", (0.001, 0.01, 0.1, 1.0)),
    "swad": ("swad_tolerance", (0.1, 0.3, 1.0, 3.0)),
    "rigl": ("alpha", (0.02, 0.1, 0.3, 0.5)),
    "mrm": ("mrm_weight", (1e-7, 1e-6, 1e-5, 1e-4)),
    "sparseirm": ("probability_pace", (3.0, 9.0, 20.0, 50.0)),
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


def searches_for(methods: Iterable[str]) -> list[Search]:
    """Those of the methods' parts. A control of EVIL has EVIL's, and ERM's best is the default."""
    parts = {"evil" if part.startswith("evil-") else part for each in methods for part in parse_method(each)}
    return [search for name, search in SEARCHES.items() if name in parts - {"erm"}]


def tuned(
    setting: str, method: str, records: Records, seeds: range | None = None, **changes: Any
) -> list[Cell]:
    best = {name: value for search in searches_for([method]) for name, value in search.best(records).items()}
    return cells(
        setting, method, seeds or (COSTLY_SEEDS if setting.startswith(COSTLY) else SEEDS), **best | changes
    )


def at_sparsity(setting: str, method: str, percent: int, records: Records) -> list[Cell]:
    return tuned(setting, method, records, None, **({} if percent == 60 else {"sparsity": percent / 100}))


def from_first_mask(name: str, records: Records) -> list[Cell]:
    return tuned(TUNED_ON, "evil", records, None, **({} if name == "magnitude" else {"first_mask": name}))


def watched(setting: str, method: str, probe: str, records: Records) -> list[Cell]:
    """Runs whose records keep a history with that probe."""
    period, samples = (100, 5000) if probe == "gradient-variance" else (50, 2000)
    return tuned(setting, method, records, probes=[probe], log_every=period, probe_samples=samples)


def with_spectrum(method: str, records: Records) -> list[Cell]:
    return tuned("rotated", method, records, COSTLY_SEEDS, spectrum=True)


def compared_searches() -> list[Search]:
    return [SEARCHES["erm"], *searches_for(COMPARED[TUNED_ON])]


def comparison(records: Records) -> Iterator[list[Cell]]:
    yield [cell for search in compared_searches() for cell in search.cells()]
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
