"""Carrying out one run: the same way in a notebook, in a worker and in a Slurm job."""

import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import data_prep
from data_prep.benchmark import Benchmark
from data_prep.photos.listing import OWN_SOURCES
from data_prep.support.errors import InputError, file_errors
from evil_lib.runs import store
from evil_lib.runs.migration import formerly, with_defaults_of
from evil_lib.runs.run import Run
from evil_lib.runs.spec import NAMING_THE_DATA, RunSpec, resolve
from evil_lib.runs.train import train_in, train_in_cache
from evil_lib.tables.reading import FAILURE

OWN_MODULE = "evil_plan_code"  # not the file's name, which could hide an installed module
Announce = Callable[[RunSpec, str | None], None]  # of a run that has ended, and why it failed if it did
AfterRun = Callable[[Run, Benchmark, Path], None]  # further work on a finished run, which gets its folder


def train_under(spec: RunSpec, data: Benchmark, out: Path | None) -> Run:
    """Returns the finished run, which is kept in its own folder under `out`, or else in the cache."""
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


class Loader:
    """Loads the data of many runs once. It holds only the latest, so runs come in the order of their data."""

    def __init__(self) -> None:
        self._held: dict[str, Benchmark] = {}

    def load(self, dataset: str, options: Mapping[str, Any]) -> Benchmark:
        key = repr((dataset, options))
        if key not in self._held:
            self._held.clear()
            data = self._held[key] = data_prep.load(dataset, **options)
            # Every run asks for this hash, which would be most of the cost of skipping a finished run.
            fingerprint = data.fingerprint()
            vars(data)["fingerprint"] = lambda: fingerprint
        return self._held[key]


def attempt(spec: RunSpec, out: Path, code: str | None, then: AfterRun | None = None) -> str | None:
    """Trains a run that another process planned, and returns why it failed, or None if it did not."""
    try:
        _import_once(code)
        data = _loader.load(spec.dataset, spec.data_options)
        here = renamed(resolve(data, spec.method, spec.options), spec.header["config"]["dataset"])
        if "defaults" not in spec.header["provenance"]:
            here = formerly(here)
        if here.name != spec.name:
            raise InputError("The data or the code is not what it was when the sweep began. Start it again.")
        run = train_under(here, data, out)
        if then:
            then(run, data, out / spec.name)
    except Exception as error:
        return record_failure(out / spec.name, spec.header["config"], error)
    return None


def import_own_code(file: str | None) -> None:
    """Runs a user's file, so that it registers what it defines. Like a script, it can import neighbours."""
    if file is None:
        return
    path = Path(file)
    with file_errors(f"read the code {path}"):
        source = path.read_bytes()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[OWN_MODULE] = ModuleType(OWN_MODULE)
    module.__file__ = file
    try:
        exec(compile(source, file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        place = f"{path}, line {lines[-1]}," if lines else path
        raise InputError(f"Importing {place} raised {type(error).__name__}: {error}") from error


# A worker keeps the user's code and the data from one `attempt` to the next.
_import_once, _loader = cache(import_own_code), Loader()


def as_known_under(out: Path, specs: Sequence[RunSpec]) -> list[RunSpec]:
    """Returns the same runs, named so that they go on from those under `out`.

    A renamed folder or CSV keeps the name that it has there, and a method the defaults that it began with.
    """
    begun = list(store.headers(out)) if any(spec.former for spec in specs) else []
    specs = [with_defaults_of(begun, spec) for spec in specs]
    own = [spec for spec in specs if spec.header["data"]["source"] in OWN_SOURCES]
    if all((out / spec.name).exists() for spec in own):
        return list(specs)
    stored = defaultdict(set)
    for record in store.headers(out):
        stored[_content(record)].add(record["config"]["dataset"])
    # By dataset, so that a test domain that has no run yet follows the others.
    former = {spec.dataset: stored[key] for spec in own if (key := _content(spec.header)) in stored}

    def known(spec: RunSpec) -> RunSpec:
        names = stored.get(_content(spec.header), former[spec.dataset])
        choices = [renamed(spec, name) for name in sorted(names)]
        return next((each for each in (spec, *choices) if (out / each.name).exists()), choices[0])

    return [known(spec) if spec.dataset in former else spec for spec in specs]


def renamed(spec: RunSpec, dataset: str) -> RunSpec:
    return replace(spec, header=spec.header | {"config": spec.header["config"] | {"dataset": dataset}})


def _content(record: store.Record) -> str:
    return repr([record["data"][key] for key in ("source", *NAMING_THE_DATA)])


def describe(error: BaseException) -> str:
    """Returns the error as one line of text."""
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())


def record_failure(folder: Path, config: Mapping[str, Any], cause: BaseException | str) -> str:
    """Leaves a record in the run's folder until it is tried again, and returns the cause in words."""
    words = cause if isinstance(cause, str) else describe(cause)
    stack = None if isinstance(cause, str) else "".join(traceback.format_exception(cause))
    with suppress(InputError):  # a full disk may be why the run failed, and must not hide that
        store.write_record(folder / FAILURE, {"error": words, "traceback": stack, "config": config})
    return words


def forget_failure(folder: Path) -> None:
    with suppress(OSError):  # if the folder is read-only, the run will say so
        (folder / FAILURE).unlink()
