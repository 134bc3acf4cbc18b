"""From data and a method's name to a finished run: reused, resumed or trained."""

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from data_prep.benchmark import Benchmark
from data_prep.support.errors import InputError as InputError
from data_prep.support.files import cache_folder, user_path
from evil_lib.runs import store
from evil_lib.runs.execution import execute
from evil_lib.runs.run import Run, open_run, read_result
from evil_lib.runs.spec import RunSpec, as_begun, digest, resolve
from evil_lib.training.loop import OnLog, hand_over


def train(
    data: Benchmark,
    method: str = "erm",
    *,
    out: str | os.PathLike[str] | None = None,
    cache: bool = True,
    on_log: OnLog | None = None,
    **options: Any,
) -> Run:
    """Train `method` on `data`, and evaluate the network of the last step, or the one that `selection` picks.

    The run is kept in the folder `out` or, without one, in the cache under a key made of its options, its
    data and the library's source. A finished run is returned at once and an interrupted one resumes.
    With `cache=False` and no `out`, nothing is read or stored; nor is it if code of your own may read files.
    `evil methods` lists the options.

    `on_log` is called with each row of the history, as a dict, as soon as it is made. Rows that were stored
    earlier come first, so it sees the same rows whether the run is trained, resumed or reused.

    >>> import data_prep
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = train(data, "evil+rex", steps=20, width=4, sparsity=0.75)
    >>> run.result["density"]
    0.25
    """
    if on_log is not None and not callable(on_log):
        raise InputError(f"on_log takes a function, as in train(data, on_log=print), but got {on_log!r}.")
    if out is not None:
        data = as_begun(data, user_path(out), alone=True)
    spec = resolve(data, method, options)
    if out is not None:
        return train_in(user_path(out), spec, data, wait=False, on_log=on_log)
    return train_in_cache(spec, data, on_log) if cache else execute(data, [(spec, None)], on_log)[0]


def with_defaults_of(stored: Iterable[store.Record], spec: RunSpec) -> RunSpec:
    """`spec` with the defaults that it had formerly, if one of those runs of its method began with them."""
    wanted = spec.former | {"method": spec.header["config"]["method"]}
    for record in stored if spec.former else ():
        config = spec.former | record["config"]  # it may be older than one of the options
        if "defaults" not in record.get("provenance", {}) and wanted.items() <= config.items():
            return formerly(spec)
    return spec


def formerly(spec: RunSpec) -> RunSpec:
    """`spec` as it was before its parts had defaults for each kind of data."""
    provenance = {key: value for key, value in spec.header["provenance"].items() if key != "defaults"}
    changes = {"config": spec.header["config"] | spec.former, "provenance": provenance}
    return replace(spec, header=spec.header | changes, former={})


def train_in(folder: Path, spec: RunSpec, data: Benchmark, wait: bool, on_log: OnLog | None = None) -> Run:
    stored = list(store.headers(folder, alone=True))
    spec = with_defaults_of(stored, spec)
    for record in stored:
        for name, content in record.get("provenance", {}).get("files", {}).items():
            if spec.header["provenance"].get("files", {}).get(name, content) != content:
                raise InputError(f"{folder} holds another run: {name} has changed. Choose another folder.")
    # A finished run needs no lock, so it also opens from a read-only folder.
    if not (folder / store.RESULT).exists():
        with store.locked(folder, wait):
            if not (folder / store.RESULT).exists():
                _protect_others(folder)
                return execute(data, [(spec, folder)], on_log)[0]
    return _open_finished(folder, spec, on_log)


def _protect_others(folder: Path) -> None:
    """Refuses a sound file that is somebody else's, and has a name that the run would take."""
    for path in (folder / name for name in (store.CHECKPOINT, store.PREVIOUS, store.FLAGS)):
        with suppress(OSError, SafetensorError), safe_open(path, "np") as file:
            if "record" not in (file.metadata() or {}):
                raise store.DamagedFileError(f"{path} is not ours. Move it, or choose another folder.")


def cached_folder(spec: RunSpec) -> Path:
    return cache_folder() / "runs" / digest(spec.header)[:24]


def train_in_cache(spec: RunSpec, data: Benchmark, on_log: OnLog | None = None) -> Run:
    if "files" in spec.header["provenance"]:  # nothing shows that what its code reads is still the same
        return execute(data, [(spec, None)], on_log)[0]
    folder = cached_folder(spec)
    try:
        return train_in(folder, spec, data, wait=True, on_log=on_log)
    except store.DamagedFileError as error:  # nothing in the cache is the only copy
        warnings.warn(f"Training a cached run again, because {error}", stacklevel=3)
    with store.locked(folder, wait=True):
        with suppress(store.DamagedFileError):  # another process may have got there first
            return _open_finished(folder, spec, on_log)
        for path in folder.iterdir():
            if path.name != store.LOCK:
                with suppress(OSError):
                    path.unlink()
        return execute(data, [(spec, folder)], on_log)[0]


def _open_finished(folder: Path, spec: RunSpec, on_log: OnLog | None) -> Run:
    spec.refuse_other(result := read_result(folder), folder)
    run = open_run(folder, result)
    if result["provenance"]["source"] != spec.header["provenance"]["source"]:
        warnings.warn(
            f"Other code trained the run in {folder}. Use a new folder to train it again.", stacklevel=4
        )
    hand_over(result["history"], on_log)
    return run
