"""The data of many runs, loaded and hashed once."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import data_prep
from data_prep.benchmark import Benchmark


class _HashedOnce(Benchmark):
    """Every run asks for the hash of its data, which would be most of the cost of skipping a finished run."""

    @cached_property
    def _hash(self) -> str:
        return super().fingerprint()

    def fingerprint(self) -> str:
        return self._hash


class Loader:
    """Holds the latest benchmark only. Runs come in the order of their data."""

    def __init__(self) -> None:
        self._held: dict[str, Benchmark] = {}

    def load(self, dataset: str, options: Mapping[str, Any]) -> Benchmark:
        key = repr((dataset, options))
        if key not in self._held:
            self._held.clear()
            self._held[key] = data = object.__new__(_HashedOnce)
            vars(data).update(vars(data_prep.load(dataset, **options)))
        return self._held[key]
