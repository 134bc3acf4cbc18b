"""The papers' tables at a small scale: how each method is tuned, and our figures beside the published."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from evil_lib.methods import parse_method
from evil_lib.studies import settings
from evil_lib.studies.cells import Cells, Rows, Table, table
from evil_lib.studies.design import FEWER_SEEDS, SEEDS, Arm, Comparison, Search, Stage, Study, each_value
from evil_lib.studies.settings import MNIST_BENCHMARKS, OBJECTS, PACS, UNBIASED, WIDE_RESNETS, Setting
from evil_lib.tables.formats import NOT_RUN

PUBLISHED = json.loads(Path(__file__).with_name("published.json").read_bytes())["tables"]
BALANCED = "balanced_validation_accuracy"
SPARSITIES = (20, 40, 60, 80)
ON_PACS = ("erm", "sam", "evil", "evil+sam")  # the methods that run there, each with its defaults
# The cheapest way to a verdict on every claim comes first.
IN_ORDER = [settings.ROTATED, *WIDE_RESNETS, settings.BACKGROUNDS, UNBIASED[settings.BACKGROUNDS], *OBJECTS]
IN_ORDER += [*(UNBIASED[setting] for setting in OBJECTS), settings.COLORED, settings.DIGITS, PACS]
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


def published(name: str, column: str) -> dict[str, float]:
    """Returns a column of one of the papers' tables: each method's accuracy in percent."""
    place = PUBLISHED[name]["columns"].index(column)
    return {method: row[place] for method, row in PUBLISHED[name]["rows"].items()}


def published_gain(name: str, column: str, method: str, rival: str) -> float:
    """Returns the points by which `method` leads `rival` in one of the papers' tables."""
    accuracies = published(name, column)
    return round(accuracies[method] - accuracies[rival], 2)


@cache
def search(benchmark: Setting, part: str) -> Search:
    """Returns the search for one part's main option."""
    rate = [] if part == "erm" else [search(benchmark, "erm")]
    return Arm(benchmark, part, rate).search(each_value(*GRID[part]), BALANCED)


def searches(setting: Setting, methods: Iterable[str]) -> list[Search]:
    """Returns ERM's search, and those of the methods' parts. A benchmark's variants share its tuning."""
    if setting is PACS:
        return []
    named = (part for method in methods for part in parse_method(method))
    parts = {"evil" if part.startswith("evil-") else part.removesuffix("-svd") for part in named}
    return [search(setting.benchmark, part) for part in GRID if part in {"erm", *parts}]


def tuned(setting: Setting, method: str) -> Arm:
    """Returns the method with its parts' best options. EVIL's variants and controls have EVIL's."""
    costly = setting.benchmark in (PACS, *OBJECTS) or setting in WIDE_RESNETS
    return Arm(setting, method, searches(setting, [method]), FEWER_SEEDS if costly else SEEDS)


def at_sparsity(setting: Setting, method: str, percent: int) -> Arm:
    """Returns the tuned method with that share of its weights pruned. The default is 60%."""
    return tuned(setting, method).changed(sparsity=None if percent == 60 else percent / 100)


def watched(setting: Setting, method: str, probe: str) -> Arm:
    """Returns the tuned method, with that probe in the history that its records keep."""
    period, samples = (200, 5000) if probe == "gradient-variance" else (50, 1000)
    return tuned(setting, method).changed(probes=[probe], log_every=period, probe_samples=samples)


def tuning_stages(setting: Setting, methods: Iterable[str]) -> Study:
    """Returns two stages: the search for ERM's rate, and the searches that start from it."""
    return [searches(setting, []), searches(setting, methods)]


def study_of(arms: Sequence[Arm]) -> Study:
    """Returns the study that tunes and then runs these arms, on one small setting after another."""
    stages: list[Stage] = []
    for setting in IN_ORDER:
        if here := [arm for arm in arms if arm.setting is setting]:
            stages += [*tuning_stages(setting, {arm.method for arm in here}), [Comparison(here)]]
    return stages


def _usual_arm(setting: Setting, method: str) -> Arm:
    if method == "unbiased":
        return tuned(UNBIASED[setting], "erm")
    arm = tuned(setting, method)
    return arm.over([]) if setting is PACS and method not in ON_PACS else arm


class Counterpart(NamedTuple):
    """One of the papers' tables, with the runs of ours that stand for its cells."""

    name: str  # in published.json
    settings: Sequence[Setting]
    arm: Callable[[Setting, str], Arm] = _usual_arm  # of a setting and a method
    measure: str = "test_accuracy"

    def arms(self) -> list[Arm]:
        methods = PUBLISHED[self.name]["rows"]
        return [self.arm(setting, method) for setting in self.settings for method in methods]

    def column(self, setting: Setting) -> str:
        """Returns the paper's column for our setting. If the table has none, its average stands in."""
        return setting.column if setting.column in PUBLISHED[self.name]["columns"] else "Average"

    def table(self, methods: Iterable[str] = ()) -> Table:
        """Returns the table of these methods, or of all, with our accuracy and the paper's in each cell."""

        def cell(cells: Cells, setting: Setting, method: str) -> str:
            arm, theirs = self.arm(setting, method), published(self.name, self.column(setting))[method]
            ours = None if cells.records.lacks(arm) else cells.percent(arm, self.measure)
            return f"{NOT_RUN if ours is None else f'{ours:.1f}'} ({theirs:.1f})"

        def rows(cells: Cells) -> Rows:
            for method in methods or PUBLISHED[self.name]["rows"]:
                yield f"`{method}`", *(cell(cells, setting, method) for setting in self.settings)

        return Table(["Method", *(f"{each.name} ({self.column(each)})" for each in self.settings)], rows)


SFP_TABLE = Counterpart("SFP Table 1", settings.SFP_BENCHMARKS)
COUNTERPARTS = [
    Counterpart("EVIL Table 1", settings.EVIL_BENCHMARKS),
    *(
        Counterpart(f"EVIL Table 2, {percent}%", MNIST_BENCHMARKS, partial(at_sparsity, percent=percent))
        for percent in SPARSITIES
    ),
    Counterpart("EVIL Table 3", WIDE_RESNETS),
    Counterpart("EVIL Table 4, ID", [settings.ROTATED, PACS], measure="validation_accuracy"),
    Counterpart("EVIL Table 4, OOD", [settings.ROTATED, PACS]),
    Counterpart("EVIL Table 5", [settings.ROTATED, PACS]),
    SFP_TABLE,
]
STUDY = study_of([arm for counterpart in COUNTERPARTS for arm in counterpart.arms()])
sfp_headline = SFP_TABLE.table(["erm", "sfp", "unbiased"])


@table("Data", "Method", "Balanced validation accuracy (%)")
def our_tuning(cells: Cells) -> Rows:
    for benchmark in (*MNIST_BENCHMARKS, *settings.SFP_BENCHMARKS):
        for each in searches(benchmark, GRID):
            if any(map(cells.records.of, each.arms)):
                yield from cells.trials(each)
