"""A notebook keeps its variables, so a list of runs may be older than the parameters above it."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

from data_prep.support.errors import InputError
from evil_lib.runs.config import declared_defaults, option_classes
from evil_lib.runs.run import Run
from evil_lib.tables.identity import data_options, part_options, run_options


def alike(runs: Iterable[Run]) -> list[Run]:
    """The same runs, if they differ only in their methods and seeds. Otherwise an error says what changed.

    Two methods may each have their own default for an option, as `evil` and `sfp` do for `sparsity`.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> len(alike(evil_lib.train(data, method, steps=3, width=2) for method in ("erm", "evil")))
    2
    """
    runs = list(runs)
    for first, second in combinations(runs, 2):
        ours, theirs = _settings(first), _settings(second)
        for name in (name for name in ours if theirs.get(name, ours[name]) != ours[name]):
            if not (_is_default(first, name) and _is_default(second, name)):
                raise InputError(
                    f"These runs cannot be compared: {name} is {ours[name]!r} for {first.config['method']}, "
                    f"but {theirs[name]!r} for {second.config['method']}. If you changed something, run "
                    "the cells above again, from the top. Finished runs are reused."
                )
    return runs


def _settings(run: Run) -> dict[str, Any]:
    record = run.result
    return (
        {"dataset": run.config["dataset"]} | data_options(record) | run_options(record) | part_options(record)
    )


def _is_default(run: Run, name: str) -> bool:
    defaults = declared_defaults(run.config["dataset"], option_classes(run.config["method"]))
    return name in defaults and defaults[name] == run.config[name]
