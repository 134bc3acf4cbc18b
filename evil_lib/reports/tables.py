"""Runs and benchmarks as tidy tables, ready for `evil_lib.plots`."""

import copy
from collections.abc import Iterable
from typing import Any

import pandas as pd

from data_prep.benchmark import Benchmark, Split
from data_prep.photos.stream import read
from data_prep.preview import examples
from evil_lib.analysis import hessian_spectrum
from evil_lib.runs.run import METRICS, Run
from evil_lib.training.options import MachineOptions


def _identity(run: Run) -> dict[str, Any]:
    return {"method": run.config["method"], "seed": run.config["seed"]}


def scores(runs: Iterable[Run]) -> pd.DataFrame:
    """One row a run: its method, its seed and its final measures.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> scores([run]).density.round(1).tolist()
    [0.4]
    """
    names = ("selection", *METRICS)
    return pd.DataFrame([_identity(run) | {name: run.result[name] for name in names} for run in runs])


def histories(runs: Iterable[Run]) -> pd.DataFrame:
    """The runs' histories in one table, with `method` and `seed` columns.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> histories([run]).step.tolist()
    [1, 2, 3, 4, 5]
    """
    return pd.concat([run.history.assign(**_identity(run)) for run in runs], ignore_index=True)


def events(runs: Iterable[Run]) -> pd.DataFrame:
    """The runs' mask changes in one table, with `method` and `seed` columns.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> events([run]).event.tolist()
    ['prune', 'swap', 'swap', 'swap']
    """
    return pd.DataFrame([_identity(run) | event for run in runs for event in run.result["events"]])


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
    for run in runs:
        model, spectrum = copy.deepcopy(run.model).to(MachineOptions().torch_device()), None
        for over in ("kept", "all"):
            if spectrum is None or run.result["density"] < 1:  # without a mask, the two are one
                spectrum = hessian_spectrum(
                    model, sample.inputs, sample.labels, over, iterations, seed=run.config["seed"]
                )
            top = pd.DataFrame({"rank": range(1, len(spectrum.top) + 1), "eigenvalue": spectrum.top})
            pieces.append(pd.concat([top, spectrum.density]).assign(over=over, **_identity(run)))
    return pd.concat(pieces, ignore_index=True)


def pictures(data: Benchmark) -> pd.DataFrame:
    """A few images of each class and domain, one a row, with the index of the digit that each shows.

    >>> import data_prep
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> pictures(data).domain.unique().tolist()
    ['train-1', 'train-2', 'test']
    """
    return pd.DataFrame(
        {
            "domain": domain,
            "label": int(label),
            "attribute": int(attribute),
            "source": int(source),
            "image": image,
        }
        for domain, split in examples(data).items()
        for image, label, attribute, source in zip(
            read(split.images).numpy(), split.labels, split.attributes, split.sources, strict=True
        )
    )
