"""A claim: its cases, which of them count, and the verdict that they add up to."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from evil_lib.runs.spec import RunSpec
from evil_lib.studies.claims.cases import Contrast, Fact
from evil_lib.studies.claims.wording import overall, worded
from evil_lib.studies.papers import DIGITS
from evil_lib.studies.records import Records, distinct
from evil_lib.studies.settings import SMALL, SMALL_COUNTERPARTS, benchmark_of

Case = Fact | Contrast
Cases = Callable[[Records], Iterable[Case]]
SUPERSEDED, OTHER_DATA = "a larger scale has been run", "data that the paper does not use"


class Claim(NamedTuple):
    id: str
    where: str
    text: str
    cases: Cases
    scale: str = ""  # of computed cases; that of trained ones is read from their records
    beyond_reach: str = ""  # what it needs, if no study here can test it
    any_data: bool = False  # if it is not about certain datasets

    def needs(self, records: Records) -> list[RunSpec]:
        if self.scale:  # its cases are computed, which takes seconds
            return []
        return distinct(run for case in self.tested(records) for run in case.needs(records))

    def tested(self, records: Records) -> list[Case]:
        """The larger scales are other studies' work, and come in once they have records."""
        cases = [
            case
            for case in self.cases(records)
            if isinstance(case, Fact) or case.scale == SMALL or not records.lacks(case.needs(records))
        ]
        trained = [case for case in cases if isinstance(case, Contrast)]
        return [self.placed(case, trained) if isinstance(case, Contrast) else case for case in cases]

    def placed(self, case: Contrast, others: Sequence[Contrast]) -> Contrast:
        if any(self.question(other) == self.question(case) and other.scale > case.scale for other in others):
            return replace(case, aside=SUPERSEDED)
        foreign = benchmark_of(case.setting) == DIGITS and not self.any_data
        return replace(case, aside=case.aside or OTHER_DATA) if foreign else case

    def question(self, case: Contrast) -> tuple[str, str]:
        benchmark = benchmark_of(case.setting)
        return case.label, "" if self.any_data else SMALL_COUNTERPARTS.get(benchmark, benchmark)

    def weigh(self, records: Records) -> dict[str, Any]:
        planned = self.tested(records)
        cases = [case.weigh(records) for case in planned]
        missing = records.lacks(run for case in planned for run in case.needs(records))
        needs = f"{len(missing)} more runs: evil study {self.id} --out DIR" if missing else self.beyond_reach
        words = worded(overall(case["finding"] for case in cases if not case["aside"]))
        counted = (each for each in planned if isinstance(each, Contrast) and not each.aside)
        measured = [each for each in counted if not records.lacks(each.needs(records))]
        about = {"id": self.id, "claim": self.text, "where": self.where, **words}
        return about | {"scale": self.scale or scale_of(measured, records), "needs": needs, "cases": cases}


def claim(id: str, where: str, scale: str = "", **more: Any) -> Callable[[Cases], Claim]:
    """Makes a claim of a function that gives its cases. The docstring states it."""
    return lambda cases: Claim(id, where, str(cases.__doc__).removesuffix("."), cases, scale, **more)


def scale_of(cases: Iterable[Contrast], records: Records) -> str:
    """The largest first."""
    settings: dict[str, dict[str, None]] = {}
    for record in records.of(case.runs[0] for case in sorted(cases, key=lambda case: -case.scale)):
        scale = f"{record['config']['network'].partition('.')[0]}, {record['config']['steps']:,} steps"
        settings.setdefault(scale, {})[benchmark_of(record["setting"]).partition(" with ")[0]] = None
    return "; ".join(f"{scale}: {', '.join(names)}" for scale, names in settings.items())
