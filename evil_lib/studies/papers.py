"""The runs behind the papers' tables and figures, and their tuning."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evil_lib.methods import parse_method
from evil_lib.runs.spec import RunSpec
from evil_lib.studies.records import Records, over_seeds
from evil_lib.studies.settings import benchmark_of
from evil_lib.studies.tuning import Search

ROTATED, DIGITS, BACKGROUNDS = "rotated", "full-colored digits", "full-colored backgrounds"
BENCHMARKS, SPARSITIES = (ROTATED, "colored", DIGITS), (20, 40, 60, 80)
SEEDS, COSTLY_SEEDS, COSTLY = range(5), range(3), ("PACS", "objects", "rotated, wrn")
UNTUNED = "PACS"  # every method has its default options there
OBJECTS = ("objects on colours", "objects on scenes")
# The cheapest way to a verdict on every claim comes first.
IN_ORDER = [ROTATED, f"{ROTATED}, wrn-20", f"{ROTATED}, wrn-32", BACKGROUNDS, f"{BACKGROUNDS}, unbiased"]
IN_ORDER += [*OBJECTS, *(f"{setting}, unbiased" for setting in OBJECTS), "colored", DIGITS, "PACS"]
# Every method gets four values of its main option. All share the learning rate that is best for ERM.
GRID = {
    "erm": ("lr", (0.001, 0.003, 0.006, 0.012)),
    "sfp": ("eta", (0.005, 0.05, 0.5, 5.0)),
    "sfp-all-samples": ("eta", (0.005, 0.05, 0.5, 5.0)),
    "sfp-released": ("gate_weight", (0.005, 0.05, 0.5, 5.0)),
    "evil": ("alpha", (0.02, 0.05, 0.1, 0.2)),
    "irm": ("irm_weight", (0.1, 1.0, 10.0, 100.0)),
    "rex": ("rex_weight", (0.1, 1.0, 10.0, 100.0)),
    "dro": ("dro_eta", (0.001, 0.01, 0.1, 1.0)),
    "sam": ("rho", (0.005, 0.02, 0.05, 0.2)),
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


def search(setting: str, part: str, records: Records) -> Search:
    """A benchmark's variants share its tuning."""
    name, values = GRID[part]
    shared = {} if part == "erm" else search(setting, "erm", records).best(records)
    candidates = [{**shared, name: value} for value in values]
    return Search(benchmark_of(setting), part, candidates, measure="balanced_validation_accuracy")


def searches(setting: str, methods: Iterable[str], records: Records) -> list[Search]:
    """ERM's, and those of the methods' parts. EVIL's variants and controls have EVIL's."""
    named = (part for each in methods for part in parse_method(each))
    parts = {"evil" if part.startswith("evil-") else part.removesuffix("-svd") for part in named}
    return [search(setting, part, records) for part in GRID if part in {"erm", *parts} and setting != UNTUNED]


def best_options(setting: str, method: str, records: Records) -> dict[str, Any]:
    found = searches(setting, [method], records)
    return {name: value for each in found for name, value in each.best(records).items()}


def tuned(
    setting: str, method: str, records: Records, seeds: range | None = None, **changes: Any
) -> list[RunSpec]:
    seeds = seeds or (COSTLY_SEEDS if setting.startswith(COSTLY) else SEEDS)
    return over_seeds(setting, method, seeds, **best_options(setting, method, records) | changes)


def tuning_stages(setting: str, methods: Iterable[str], records: Records) -> Iterator[list[RunSpec]]:
    methods = list(methods)
    for stage in (["erm"], methods):
        yield [run for each in searches(setting, stage, records) for run in each.runs()]


def stages(needed: Callable[[], Iterable[RunSpec]], records: Records) -> Iterator[list[RunSpec]]:
    """One setting after another: its tuning, and then its runs, which `needed` gives once they are tuned."""
    for setting in IN_ORDER:
        if methods := {run.method for run in needed() if run.dataset == setting}:
            yield from tuning_stages(setting, methods, records)
            yield [run for run in needed() if run.dataset == setting]


def at_sparsity(setting: str, method: str, percent: int, records: Records) -> list[RunSpec]:
    return tuned(setting, method, records, None, **({} if percent == 60 else {"sparsity": percent / 100}))


def from_first_mask(name: str, records: Records) -> list[RunSpec]:
    return tuned(ROTATED, "evil", records, None, **({} if name == "magnitude" else {"first_mask": name}))


def watched(setting: str, method: str, probe: str, records: Records) -> list[RunSpec]:
    """Runs whose records keep a history with that probe."""
    period, samples = (200, 5000) if probe == "gradient-variance" else (50, 1000)
    return tuned(setting, method, records, probes=[probe], log_every=period, probe_samples=samples)


def with_spectrum(method: str, records: Records) -> list[RunSpec]:
    return tuned(ROTATED, method, records, COSTLY_SEEDS, spectrum=True)
