"""The rule that turns records into verdicts."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from evil_lib.reports.statistics import Effect, differences
from evil_lib.runs.spec import RunSpec
from evil_lib.runs.store import Record
from evil_lib.studies.papers import tuned
from evil_lib.studies.records import Records, distinct
from evil_lib.studies.settings import benchmark_of, find_setting
from evil_lib.training.options import RunOptions

HOLDS, FAILS, MIXED, INCONCLUSIVE, NOT_RUN = "holds", "does not hold", "mixed", "inconclusive", "not run"
POINTS, DOUBLINGS = "points", "doublings"
# Points of validation accuracy that twice the steps may add. The photographs' validation sets are small.
PLATEAU_ON_DIGITS, PLATEAU_ON_PHOTOGRAPHS = 0.5, 3.0


class Assumed(float):
    """An effect that stands in where a paper prints no number."""


# EVIL's gain over ERM on Rotated MNIST, and a ratio of 1.1.
SLIGHT_GAIN, SLIGHT_RATIO = Assumed(0.4), Assumed(math.log2(1.1))


def accuracy_in_test(record: Record) -> float:
    return 100 * record["test_accuracy"]


def judge(effect: Effect, published: float) -> str:
    """`effect` is positive in the claimed direction, and `published` is the size that the paper reports."""
    if effect.high < published:
        return FAILS
    return HOLDS if effect.low > 0 else INCONCLUSIVE


def overall(verdicts: Sequence[str]) -> str:
    """Of the cases that have been run."""
    verdicts = [verdict for verdict in verdicts if verdict != NOT_RUN]
    if not (counts := Counter(verdicts)):
        return NOT_RUN
    if counts[HOLDS] and counts[FAILS]:
        return MIXED
    return INCONCLUSIVE if counts[INCONCLUSIVE] > len(verdicts) / 2 else HOLDS if counts[HOLDS] else FAILS


def plateau_runs(like: RunSpec) -> list[RunSpec]:
    """ERM in that run's setting and at its learning rate, for the usual steps and for twice as many."""
    steps = find_setting(like.dataset).options.get("steps", RunOptions.steps)
    options = {name: value for name, value in like.options.items() if name == "lr"} | {"seed": 100}
    return [RunSpec(like.dataset, "erm", each) for each in (options, options | {"steps": 2 * steps})]


def has_plateaued(like: RunSpec, records: Records) -> bool:
    usual, longer = (records.percent([run], "validation_accuracy") or 0.0 for run in plateau_runs(like))
    on_digits = find_setting(like.dataset).dataset.endswith("mnist")
    return longer - usual <= (PLATEAU_ON_DIGITS if on_digits else PLATEAU_ON_PHOTOGRAPHS)


class Fact(NamedTuple):
    """A case that is computed, and needs no training."""

    label: str
    holds: bool
    found: str

    def needs(self) -> list[RunSpec]:
        return []

    def weigh(self, _: Records) -> dict[str, Any]:
        return {"case": self.label, "verdict": HOLDS if self.holds else FAILS, "found": self.found}


@dataclass(frozen=True)
class Contrast:
    """A case that says that `measure` is higher in `runs` than in the best of `rivals`, or than zero."""

    label: str
    runs: Sequence[RunSpec]
    rivals: Sequence[Sequence[RunSpec]] = ()
    published: float = SLIGHT_GAIN
    measure: Callable[[Record], float] = accuracy_in_test
    unit: str = POINTS
    allowance: float = 0.0  # for "within so much of": added to the effect

    def needs(self) -> list[RunSpec]:
        return [*plateau_runs(self.runs[0]), *self.runs, *(run for each in self.rivals for run in each)]

    def weigh(self, records: Records) -> dict[str, Any]:
        setting = self.runs[0].dataset
        case = {"case": f"{self.label}, on {setting}", "setting": setting, "verdict": NOT_RUN, "found": ""}
        if records.lacks(self.needs()):
            return case

        def values(runs: Sequence[RunSpec]) -> dict[int, float]:
            return {record["config"]["seed"]: self.measure(record) for record in records.of(runs)}

        ours, rivals = values(self.runs), map(values, self.rivals)
        rival = max(rivals, key=lambda each: fmean(each.values()), default=dict.fromkeys(ours, 0.0))
        effect = Effect.of([each + self.allowance for each in differences(ours, rival).values()])
        found = f"{effect:.2f} {self.unit} over {effect.seeds} seeds, against {self.published:+.2f}"
        if isinstance(self.published, Assumed):
            found += " (assumed)"
        if not (plateaued := has_plateaued(self.runs[0], records)):
            found += "; ERM has not plateaued here"
        verdict = judge(effect, self.published) if plateaued else INCONCLUSIVE
        return case | {"verdict": verdict, "found": found, **effect._asdict(), "published": self.published}


def versus(records: Records, label: str, setting: str, method: str, rival: str, *more: Any) -> Contrast:
    """Of two methods, each with its tuned options."""
    return Contrast(label, tuned(setting, method, records), [tuned(setting, rival, records)], *more)


Cases = Callable[[Records], Iterable[Fact | Contrast]]


class Claim(NamedTuple):
    id: str
    where: str
    text: str
    cases: Cases
    scale: str = ""  # of computed cases; that of trained ones is read from their records
    beyond_reach: str = ""  # what it needs, if no study here can test it

    def needs(self, records: Records) -> list[RunSpec]:
        if self.scale:  # its cases are computed, which takes seconds
            return []
        return distinct(run for case in self.cases(records) for run in case.needs())

    def weigh(self, records: Records) -> dict[str, Any]:
        planned = list(self.cases(records))
        cases = [case.weigh(records) for case in planned]
        missing = records.lacks(run for case in planned for run in case.needs())
        needs = f"{len(missing)} more runs: evil study {self.id} --out DIR" if missing else self.beyond_reach
        verdict = overall([case["verdict"] for case in cases])
        about = {"id": self.id, "claim": self.text, "where": self.where, "verdict": verdict}
        trained = (each for each in planned if isinstance(each, Contrast))
        measured = [each.runs[0] for each in trained if not records.lacks(each.needs())]
        return about | {"scale": self.scale or scale_of(measured, records), "needs": needs, "cases": cases}


def claim(id: str, where: str, scale: str = "", beyond_reach: str = "") -> Callable[[Cases], Claim]:
    """Makes a claim of a function that gives its cases. The docstring states it."""
    return lambda cases: Claim(id, where, str(cases.__doc__).removesuffix("."), cases, scale, beyond_reach)


def scale_of(runs: Iterable[RunSpec], records: Records) -> str:
    settings: dict[str, dict[str, None]] = {}
    for record in records.of(runs):
        scale = f"{record['config']['network']}, {record['config']['steps']:,} steps"
        settings.setdefault(scale, {})[benchmark_of(record["setting"])] = None
    return "; ".join(f"{scale}: {', '.join(names)}" for scale, names in settings.items())
