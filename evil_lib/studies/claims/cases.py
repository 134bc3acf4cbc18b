"""One case of a claim: what it compares, and what the records say of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from evil_lib.runs.spec import RunSpec
from evil_lib.runs.store import Record
from evil_lib.studies import full_scale, pacs
from evil_lib.studies.claims.wording import FAILS, HOLDS, INCONCLUSIVE, NOT_RUN, judge, worded
from evil_lib.studies.papers import tuned
from evil_lib.studies.records import Records
from evil_lib.studies.settings import PAPERS_OWN, SMALL, benchmark_of, find_setting
from evil_lib.tables.comparison import Effect, differences
from evil_lib.training.options import RunOptions

POINTS, DOUBLINGS = "points", "doublings"
UNCLAIMED = "a control that the paper does not claim to beat"


class Assumed(float):
    """An effect that stands in where a paper prints no number."""


# EVIL's gain over ERM on Rotated MNIST, and a ratio of 1.1.
SLIGHT_GAIN, SLIGHT_RATIO = Assumed(0.4), Assumed(math.log2(1.1))


def accuracy_in_test(record: Record) -> float:
    return 100 * record["test_accuracy"]


def plateau_runs(like: RunSpec) -> list[RunSpec]:
    """ERM in that run's setting and at its learning rate, for the usual steps and for twice as many."""
    steps = find_setting(like.dataset).options.get("steps", RunOptions.steps)
    options = {name: value for name, value in like.options.items() if name == "lr"} | {"seed": 100}
    return [RunSpec(like.dataset, "erm", each) for each in (options, options | {"steps": 2 * steps})]


class Fact(NamedTuple):
    """A case that is computed, and needs no training."""

    label: str
    holds: bool
    found: str

    def needs(self, _: Records) -> list[RunSpec]:
        return []

    def weigh(self, _: Records) -> dict[str, Any]:
        return {
            "case": self.label,
            "aside": "",
            **worded(HOLDS if self.holds else FAILS),
            "found": self.found,
        }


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
    aside: str = ""  # why it is shown, but not counted

    @property
    def setting(self) -> str:
        one, *others = {run.dataset for run in self.runs}
        return benchmark_of(one) if others else one

    @property
    def scale(self) -> int:
        return find_setting(self.runs[0].dataset).scale

    def plateau(self, records: Records) -> list[RunSpec]:
        """At a paper's own scale, the length of a run is part of its claim."""
        if self.scale == SMALL:
            return plateau_runs(self.runs[0])
        return [] if self.scale == PAPERS_OWN else pacs.plateau(records)

    def has_plateaued(self, records: Records) -> bool:
        accuracies = [100 * record["validation_accuracy"] for record in records.of(self.plateau(records))]
        return not accuracies or accuracies[1] - accuracies[0] <= self.plateau_margin()

    def plateau_margin(self) -> float:
        """Points of validation accuracy that twice the steps may add: more where that set is small."""
        if find_setting(self.runs[0].dataset).dataset.endswith("mnist"):
            return 0.5
        return 3.0 if self.scale == SMALL else 1.0

    def needs(self, records: Records) -> list[RunSpec]:
        return [*self.plateau(records), *self.runs, *(run for each in self.rivals for run in each)]

    def weigh(self, records: Records) -> dict[str, Any]:
        case = {"case": f"{self.label}, on {self.setting}", "setting": self.setting, "aside": self.aside}
        if records.lacks(self.needs(records)):
            return case | worded(NOT_RUN) | {"found": ""}
        ours, *rivals = (records.by_pair(runs, self.measure) for runs in (self.runs, *self.rivals))
        rival = max(rivals, key=lambda each: fmean(each.values()), default=dict.fromkeys(ours, 0.0))
        effect = Effect.of([each + self.allowance for each in differences(ours, rival).values()])
        pairs = "seeds" if self.setting == self.runs[0].dataset else "pairs of runs"
        found = f"{effect:.2f} {self.unit} over {effect.seeds} {pairs}, against {self.published:+.2f}"
        if isinstance(self.published, Assumed):
            found += " (assumed)"
        if effect.high < 0 and not self.allowance:
            found += "; the opposite of the claim"
        if not (plateaued := self.has_plateaued(records)):
            found += "; ERM has not plateaued here"
        finding = judge(effect, self.published, self.scale == PAPERS_OWN) if plateaued else INCONCLUSIVE
        return case | worded(finding) | {"found": found, **effect._asdict(), "published": self.published}


def versus(records: Records, label: str, setting: str, method: str, rival: str, *more: Any) -> Contrast:
    """Of two methods, each with its tuned options."""
    return Contrast(label, tuned(setting, method, records), [tuned(setting, rival, records)], *more)


def at_papers_scale(
    records: Records, label: str, benchmark: str, method: str, rival: str, published: float
) -> Iterator[Contrast]:
    """The case, if enough of its seeds have been run for an interval."""
    ours, theirs = full_scale.finished(benchmark, (method, rival), records)
    if len(ours) > 1:
        yield Contrast(label, ours, [theirs], published)
