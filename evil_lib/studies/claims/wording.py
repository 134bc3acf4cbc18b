"""The words of a verdict, and the rule that chooses among them."""

from collections import Counter
from collections.abc import Iterable

from evil_lib.tables.comparison import Effect

HOLDS, FAILS, MIXED, INCONCLUSIVE, NOT_RUN = "holds", "does not hold", "mixed", "inconclusive", "not run"
SMALLER, NOT_SEEN = "same direction, smaller", "not seen at this scale"


def judge(effect: Effect, published: float, papers_scale: bool = True) -> str:
    """`effect` is positive in the claimed direction, and `published` is the size that the paper reports."""
    if effect.high >= published:
        return HOLDS if effect.low > 0 else INCONCLUSIVE
    return SMALLER if effect.low > 0 else FAILS if papers_scale else NOT_SEEN


def overall(cases: Iterable[str]) -> str:
    """Of the cases that have been run."""
    if not (counts := Counter(case for case in cases if case != NOT_RUN)):
        return NOT_RUN
    seen, missing = counts[HOLDS] + counts[SMALLER], counts[FAILS] + counts[NOT_SEEN]
    if seen and missing:
        return MIXED
    if counts[INCONCLUSIVE] > seen + missing:
        return INCONCLUSIVE
    if seen:
        return HOLDS if counts[HOLDS] > counts[SMALLER] else SMALLER
    return FAILS if counts[FAILS] else NOT_SEEN


def worded(finding: str) -> dict[str, str]:
    """The verdict under both of the names that `evil claims --json` gives it."""
    return {"verdict": finding, "finding": finding}
