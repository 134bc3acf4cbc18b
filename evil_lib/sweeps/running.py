"""Carrying out one run: the same way in a notebook, in a worker and in a Slurm job."""

from collections.abc import Callable
from pathlib import Path

from data_prep.benchmark import Benchmark
from data_prep.support.errors import InputError
from evil_lib.runs.run import Run
from evil_lib.runs.spec import RunSpec, resolve
from evil_lib.runs.train import formerly, train_in, train_in_cache
from evil_lib.sweeps.failures import forget_failure, record_failure
from evil_lib.sweeps.loader import Loader
from evil_lib.sweeps.own_code import import_own_code
from evil_lib.sweeps.renaming import as_known_under, renamed

Announce = Callable[[RunSpec, str | None], None]  # of a run that has ended, and why it failed if it did
AfterRun = Callable[[Run, Benchmark, Path], None]  # further work on a finished run, which gets its folder


def train_under(spec: RunSpec, data: Benchmark, out: Path | None) -> Run:
    """In its folder under `out`, or else in the cache."""
    if out is None:
        return train_in_cache(spec, data)
    (spec,) = as_known_under(out, [spec])
    folder = out / spec.name
    forget_failure(folder)
    try:
        return train_in(folder, spec, data, wait=True)
    except Exception as error:
        record_failure(folder, spec.header["config"], error)
        raise


class Runner:
    """Carries out runs that another process planned, and keeps the data from one to the next."""

    def __init__(self, out: Path, code: str | None) -> None:
        self.out, self._unimported, self._loader = out, code, Loader()

    def attempt(self, spec: RunSpec, then: AfterRun | None = None) -> str | None:
        """Why the run failed, if it did."""
        try:
            here, data = self._resolved(spec)
            run = train_under(here, data, self.out)
            if then:
                then(run, data, self.out / spec.name)
        except Exception as error:
            return record_failure(self.out / spec.name, spec.header["config"], error)
        return None

    def _resolved(self, spec: RunSpec) -> tuple[RunSpec, Benchmark]:
        import_own_code(self._unimported)
        self._unimported = None
        data = self._loader.load(spec.dataset, spec.data_options)
        here = renamed(resolve(data, spec.method, spec.options), spec.header["config"]["dataset"])
        if "defaults" not in spec.header["provenance"]:
            here = formerly(here)
        if here.name != spec.name:
            raise InputError("The data or the code is not what it was when the sweep began. Start it again.")
        return here, data
