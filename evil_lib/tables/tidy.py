"""Runs and benchmarks as tidy tables, ready for `evil_lib.plots`."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from data_prep.benchmark import Benchmark, Split
from data_prep.image_files import read
from evil_lib.analysis import hessian_spectrum
from evil_lib.runs.run import METRICS, Run, accuracy_of, balanced_accuracy, caveats
from evil_lib.runs.store import Record
from evil_lib.tables.identity import comparable, config_of, grouped, label, place_of
from evil_lib.training.evaluation import Accuracy
from evil_lib.training.options import MachineOptions

# Each has the columns NAME_accuracy, NAME_low, NAME_high and NAME_images.
ACCURACIES = ("validation", "worst_group", "test", "balanced_test")
FLAGS = ("uses_groups", "worst_group_by_class", "uneven_classes")
CAVEATS = (*FLAGS, "untested_classes")  # columns only where some run has them


def measures(record: Record) -> dict[str, Any]:
    """Returns a run's final measures. This one row feeds `scores`, `compare` and the studies' tables."""
    stored = {name: record[name] for name in ("selection", *METRICS) if name in record}
    return stored | accuracy_columns(record) | caveats(record)


def accuracy_columns(record: Record) -> dict[str, float]:
    """Returns those of `ACCURACIES` that a run has, each with its interval and its count of images."""
    columns: dict[str, float] = {}
    for name in ("validation", "worst_group", "test"):
        if f"{name}_accuracy" in record:  # a study's trial may have had no test
            columns |= as_columns(name, accuracy_of(record, name))
    return columns | as_columns("balanced_test", balanced_accuracy(record))


def as_columns(name: str, accuracy: Accuracy) -> dict[str, float]:
    return {f"{name}_{field}": value for field, value in accuracy._asdict().items()}


def from_columns(name: str, row: Mapping[Any, Any]) -> Accuracy:
    """Returns one of `ACCURACIES` from a table's row, with NaN for any column that the table lacks."""
    return Accuracy(*(row.get(f"{name}_{field}", math.nan) for field in Accuracy._fields))


def identified(runs: Iterable[Run]) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Gives each run with its `method`, `seed` and `config`, and any `test_domain` or `variant`."""
    runs = list(runs)
    records = comparable(run.result for run in runs)
    place, datasets = place_of(records), grouped(records, "dataset")
    for run, record in zip(runs, records, strict=True):
        identity = {"method": run.config["method"], "seed": run.config["seed"]}
        apart = {"dataset": record["config"]["dataset"]} if len(datasets) > 1 else {}
        apart |= dict(place.setting(record) + place.row(record))
        if "test_domain" in apart:
            identity["test_domain"] = apart.pop("test_domain")
        if apart:
            identity["variant"] = label("", tuple(apart.items()))
        yield run, identity | {"config": config_of(record)}


def scores(runs: Iterable[Run]) -> pd.DataFrame:
    """Returns a row for each run: its method, its seed, any test domain, and its final measures.

    Beside `test_accuracy` are its count `test_images` and its 95% interval from `test_low` to `test_high`,
    and likewise for `validation`, `worst_group` and `balanced_test`. `config` has the run's options as JSON.

    Where runs differ in their data, or one method's in their options, a column `variant` says how. The
    columns `uses_groups`, `worst_group_by_class`, `uneven_classes` and `untested_classes` are there if
    they apply to any run.

    >>> import data_prep
    >>> from evil_lib import tables, train
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = train(data, "evil", steps=5, width=2)
    >>> tables.scores([run]).density.round(1).tolist()
    [0.4]
    """
    rows = []
    for run, identity in identified(runs):
        if domain := run.config.get("test_domain"):  # so that tables of one domain each can be concatenated
            identity["test_domain"] = domain
        config = identity.pop("config")
        rows.append(identity | measures(run.result) | {"config": config})
    table = pd.DataFrame(rows)
    return table.drop(columns=[name for name in CAVEATS if name in table and not table[name].any()])


def histories(runs: Iterable[Run]) -> pd.DataFrame:
    """Returns the runs' histories in one table, with `method` and `seed` columns.

    >>> import data_prep
    >>> from evil_lib import tables, train
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = train(data, "evil", steps=5, width=2)
    >>> tables.histories([run]).step.tolist()
    [1, 2, 3, 4, 5]
    """
    return pd.concat([run.history.assign(**name) for run, name in identified(runs)], ignore_index=True)


def events(runs: Iterable[Run]) -> pd.DataFrame:
    """Returns the runs' mask changes in one table, with `method` and `seed` columns.

    >>> import data_prep
    >>> from evil_lib import tables, train
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = train(data, "evil", steps=5, width=2)
    >>> tables.events([run]).event.tolist()
    ['prune', 'swap', 'swap', 'swap']
    """
    return pd.DataFrame(name | event for run, name in identified(runs) for event in run.result["events"])


def spectra(runs: Iterable[Run], sample: Split, iterations: int = 40) -> pd.DataFrame:
    """Returns each run's Hessian spectrum on `sample`, `over` the kept and over all coordinates.

    A row with a `rank` is one of the top five eigenvalues; the other rows are the spectral `density`.

    >>> import data_prep
    >>> from evil_lib import tables, train
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = train(data, "evil", steps=5, width=2)
    >>> tables.spectra([run], data.train.sample(4), 6).over.unique().tolist()
    ['kept', 'all']
    """
    pieces = []
    for run, identity in identified(runs):
        model, spectrum = copy.deepcopy(run.model).to(MachineOptions().torch_device()), None
        for over in ("kept", "all"):
            if spectrum is None or run.result["density"] < 1:  # without a mask, the two are one
                spectrum = hessian_spectrum(
                    model, sample.inputs, sample.labels, over, iterations, seed=run.config["seed"]
                )
            top = pd.DataFrame({"rank": range(1, len(spectrum.top) + 1), "eigenvalue": spectrum.top})
            pieces.append(pd.concat([top, spectrum.density]).assign(over=over, **identity))
    return pd.concat(pieces, ignore_index=True)


def pictures(data: Benchmark) -> pd.DataFrame:
    """Returns a few images of each class and domain, one a row, with the index of each one's source.

    >>> import data_prep
    >>> from evil_lib import tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> tables.pictures(data).domain.unique().tolist()
    ['train-1', 'train-2', 'test']
    """
    pieces = []
    for domain, split in data.examples().items():
        columns = {"label": split.labels, "attribute": split.attributes, "source": split.sources}
        pieces.append(pd.DataFrame({"domain": domain, **columns, "image": list(read(split.images).numpy())}))
    return pd.concat(pieces, ignore_index=True)
