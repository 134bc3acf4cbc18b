"""Runs and benchmarks as tidy tables, ready for `evil_lib.plots`."""

import copy
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pandas as pd

from data_prep.benchmark import Benchmark, Split
from data_prep.image_files import read
from evil_lib.analysis import hessian_spectrum
from evil_lib.runs.run import METRICS, Run, caveats
from evil_lib.tables.comparison import CAVEATS, accuracy_columns
from evil_lib.tables.identity import comparable, config_of, grouped, label, place_of
from evil_lib.training.options import MachineOptions


def identified(runs: Iterable[Run]) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Each with its `method`, `seed` and `config`, and any `test_domain` or `variant` that tells it apart."""
    runs = list(runs)
    records = comparable(run.result for run in runs)
    place, datasets = place_of(records), grouped(records, "dataset")
    for run, record in zip(runs, records, strict=True):
        identity = {"method": run.config["method"], "seed": run.config["seed"]}
        apart = dict(chain([("dataset", record["config"]["dataset"])] * (len(datasets) > 1), *place(record)))
        if "test_domain" in apart:
            identity["test_domain"] = apart.pop("test_domain")
        if apart:
            identity["variant"] = label("", tuple(apart.items()))
        yield run, identity | {"config": config_of(record)}


def scores(runs: Iterable[Run]) -> pd.DataFrame:
    """One row a run: its method, its seed, any test domain, and its final measures.

    Beside `test_accuracy` are its count `test_images` and its 95% interval from `test_low` to `test_high`,
    and likewise for `validation`, `worst_group` and `balanced_test`. `config` has the run's options as JSON.

    Where runs differ in their data, or one method's in their options, a column `variant` says how. The
    columns `uses_groups`, `worst_group_by_class`, `uneven_classes` and `untested_classes` are there if
    they apply to any run.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> scores([run]).density.round(1).tolist()
    [0.4]
    """
    rows = []
    for run, identity in identified(runs):
        if domain := run.config.get("test_domain"):  # so that tables of one domain each can be concatenated
            identity["test_domain"] = domain
        config, measures = (
            identity.pop("config"),
            {name: run.result[name] for name in ("selection", *METRICS)},
        )
        rows.append(
            identity | measures | accuracy_columns(run.result) | caveats(run.result) | {"config": config}
        )
    table = pd.DataFrame(rows)
    return table.drop(columns=[name for name in CAVEATS if name in table and not table[name].any()])


def histories(runs: Iterable[Run]) -> pd.DataFrame:
    """The runs' histories in one table, with `method` and `seed` columns.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> histories([run]).step.tolist()
    [1, 2, 3, 4, 5]
    """
    return pd.concat([run.history.assign(**name) for run, name in identified(runs)], ignore_index=True)


def events(runs: Iterable[Run]) -> pd.DataFrame:
    """The runs' mask changes in one table, with `method` and `seed` columns.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> events([run]).event.tolist()
    ['prune', 'swap', 'swap', 'swap']
    """
    return pd.DataFrame(name | event for run, name in identified(runs) for event in run.result["events"])


def spectra(runs: Iterable[Run], sample: Split, iterations: int = 40) -> pd.DataFrame:
    """Each run's Hessian on `sample`, `over` the kept and over all coordinates.

    A row with a `rank` is one of the top five eigenvalues; the other rows are the spectral `density`.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> spectra([run], data.train.sample(4), 6).over.unique().tolist()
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
    """A few images of each class and domain, one a row, with the index of the digit that each shows.

    >>> import data_prep
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> pictures(data).domain.unique().tolist()
    ['train-1', 'train-2', 'test']
    """
    pieces = []
    for domain, split in data.examples().items():
        columns = {"label": split.labels, "attribute": split.attributes, "source": split.sources}
        pieces.append(pd.DataFrame({"domain": domain, **columns, "image": list(read(split.images).numpy())}))
    return pd.concat(pieces, ignore_index=True)
