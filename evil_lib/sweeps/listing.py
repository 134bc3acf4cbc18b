"""A plan's runs, each named and in a form that can be sent to another process."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_prep.benchmark import EARLIER_DEFAULTS
from evil_lib.runs.spec import RunSpec, as_begun, resolve
from evil_lib.sweeps.grid import check_size, repeats, with_each_test_domain
from evil_lib.sweeps.loader import Loader
from evil_lib.sweeps.plan import Plan


def without_device(options: Mapping[str, Any]) -> dict[str, Any]:
    """A cluster's login node need not have the GPU that its jobs will."""
    return {name: value for name, value in options.items() if name != "device"}


def list_specs(plan: Plan, loader: Loader, out: Path | None = None) -> list[RunSpec]:
    """Loads each dataset and builds each network, so that a mistake shows before anything trains."""
    specs: dict[str, RunSpec] = {}
    blocks = [(block, with_each_test_domain(block.dataset, block.data_options)) for block in plan.blocks]
    check_size(sum(len(block.variants) * len(each) for block, each in blocks) * len(plan.seeds) * plan.trials)
    for block, each in blocks:
        for data_options in each:
            data = loader.load(block.dataset, data_options)
            if out and (begun := as_begun(data, out)) is not data:  # the workers load it by these options
                data_options = data_options | {
                    name: begun.options[name] for name in EARLIER_DEFAULTS if name in begun.options
                }
                data = loader.load(block.dataset, data_options)
            for method, options in block.variants:
                resolve(data, method, without_device(options)).dry_run()
            for method, options in repeats(block.variants, plan.seeds, plan.trials):
                spec = resolve(data, method, without_device(options))
                spec = replace(spec, dataset=block.dataset, data_options=data_options, options=options)
                specs.setdefault(spec.name, spec)  # two entries may spell the same run
    return list(specs.values())
