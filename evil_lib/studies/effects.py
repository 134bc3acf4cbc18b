"""A study's records as numbers: means, and gains paired by seed."""

from collections.abc import Sequence
from statistics import fmean

from evil_lib.reports.statistics import Effect, differences
from evil_lib.runs.spec import RunSpec
from evil_lib.studies.records import Records


def by_seed(records: Records, runs: Sequence[RunSpec], measure: str = "test_accuracy") -> dict[int, float]:
    found = filter(None, map(records.get, runs))
    return {record["config"]["seed"]: record[measure] for record in found if measure in record}


def percent(records: Records, runs: Sequence[RunSpec], measure: str = "test_accuracy") -> float | None:
    values = by_seed(records, runs, measure)
    return 100 * fmean(values.values()) if values else None


def gain(records: Records, runs: Sequence[RunSpec], baseline: Sequence[RunSpec]) -> Effect | None:
    """In points of test accuracy. None without two seeds that both have."""
    paired = differences(by_seed(records, runs), by_seed(records, baseline))
    return Effect.of([100 * each for each in paired.values()]) if len(paired) > 1 else None
