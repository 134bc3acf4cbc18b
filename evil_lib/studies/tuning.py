"""Choosing a method's options on development data."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from evil_lib.runs.spec import RunSpec
from evil_lib.studies.records import Records, over_seeds


class Search(NamedTuple):
    """Candidates for one method. The one with the best mean `measure` wins, and the first wins a tie."""

    setting: str
    method: str
    candidates: Sequence[Mapping[str, Any]]
    seeds: Sequence[int] = (100,)
    measure: str = "test_accuracy"  # in a tuning setting, that is of recoloured validation digits

    def runs(self) -> list[RunSpec]:
        return [run for each in self.candidates for run in self._runs_of(each)]

    def _runs_of(self, candidate: Mapping[str, Any]) -> list[RunSpec]:
        return over_seeds(self.setting, self.method, self.seeds, **candidate)

    def scores(self, records: Records) -> list[float | None]:
        """None for a candidate that lacks a seed."""
        found = (records.by_seed(self._runs_of(each), self.measure) for each in self.candidates)
        return [fmean(each.values()) if len(each) == len(self.seeds) else None for each in found]

    def best(self, records: Records) -> Mapping[str, Any]:
        scores = [score or 0.0 for score in self.scores(records)]
        return self.candidates[scores.index(max(scores))]
