"""Choosing a method's options on development data."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from evil_lib.studies.records import Cell, Records, cells


class Search(NamedTuple):
    """Candidates for one method. The one with the best mean `measure` wins, and the first wins a tie."""

    setting: str
    method: str
    candidates: Sequence[Mapping[str, Any]]
    seeds: Sequence[int] = (100,)
    measure: str = "test_accuracy"  # in a tuning setting, that is of recoloured validation digits

    def cells(self) -> list[Cell]:
        return [
            cell for each in self.candidates for cell in cells(self.setting, self.method, self.seeds, **each)
        ]

    def scores(self, records: Records) -> list[float | None]:
        """None for a candidate that lacks a seed."""
        found = (
            [*map(records.get, cells(self.setting, self.method, self.seeds, **each))]
            for each in self.candidates
        )
        return [fmean(run[self.measure] for run in runs if run) if all(runs) else None for runs in found]

    def best(self, records: Records) -> Mapping[str, Any]:
        scores = [score or 0.0 for score in self.scores(records)]
        return self.candidates[scores.index(max(scores))]
