"""A plan's runs, each named and in a form that can be sent to another process."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import data_prep
from data_prep.benchmark import Benchmark
from evil_lib.runs.spec import RunSpec, resolve
from evil_lib.sweeps.grid import repeats, with_each_test_domain

if TYPE_CHECKING:
    from evil_lib.sweeps.plan import Plan


class _HashedOnce(Benchmark):
    """Every job asks for the hash of its data, which would be most of the cost of skipping a finished run."""

    @cached_property
    def _hash(self) -> str:
        return super().fingerprint()

    def fingerprint(self) -> str:
        return self._hash


class Loader:
    """Holds the latest benchmark only. Tasks come in the order of their data."""

    def __init__(self) -> None:
        self._held: dict[str, Benchmark] = {}

    def load(self, dataset: str, options: Mapping[str, Any]) -> Benchmark:
        key = repr((dataset, options))
        if key not in self._held:
            self._held.clear()
            self._held[key] = _HashedOnce(**vars(data_prep.load(dataset, **options)))
        return self._held[key]


def without_device(options: Mapping[str, Any]) -> dict[str, Any]:
    """A cluster's login node need not have the GPU that its jobs will."""
    return {name: value for name, value in options.items() if name != "device"}


def list_tasks(plan: "Plan", loader: Loader) -> list[RunSpec]:
    """Loads each dataset and builds each network, so that a mistake shows before anything trains."""
    tasks: dict[str, RunSpec] = {}
    for block in plan.blocks:
        for data_options in with_each_test_domain(block.dataset, block.data_options):
            data = loader.load(block.dataset, data_options)
            for method, options in block.variants:
                resolve(data, method, without_device(options)).dry_run()
            for method, options in repeats(block.variants, plan.seeds, plan.trials):
                spec = resolve(data, method, without_device(options))
                task = replace(spec, dataset=block.dataset, data_options=data_options, options=options)
                tasks.setdefault(task.name, task)  # two entries may spell the same run
    return list(tasks.values())
