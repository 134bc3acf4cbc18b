"""Differences between two sets of a study's runs, paired by seed."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from evil_lib.reports.statistics import interval
from evil_lib.studies.records import Cell, Records


class Effect(NamedTuple):
    """A mean with Student's 95% interval."""

    mean: float
    low: float
    high: float
    seeds: int

    @staticmethod
    def of(values: Sequence[float]) -> "Effect | None":
        return Effect(fmean(values), *interval(values), len(values)) if len(values) > 1 else None

    def __format__(self, digits: str) -> str:
        return "{} [{}, {}]".format(*(format(value, f"+{digits or '.1f'}") for value in self[:3]))

    def __str__(self) -> str:
        return format(self)


def by_seed(records: Records, runs: Sequence[Cell], measure: str = "test_accuracy") -> dict[int, float]:
    found = filter(None, map(records.get, runs))
    return {record["config"]["seed"]: record[measure] for record in found if measure in record}


def percent(records: Records, runs: Sequence[Cell], measure: str = "test_accuracy") -> float | None:
    values = by_seed(records, runs, measure)
    return 100 * fmean(values.values()) if values else None


def gain(records: Records, runs: Sequence[Cell], baseline: Sequence[Cell]) -> Effect | None:
    """In points of test accuracy, over the seeds that both have."""
    ours, theirs = by_seed(records, runs), by_seed(records, baseline)
    return Effect.of([100 * (ours[seed] - theirs[seed]) for seed in ours if seed in theirs])
