"""From data and a method's name to a finished run: reused, resumed or trained."""

import os
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from data_prep.benchmark import Benchmark
from data_prep.support.errors import InputError as InputError
from data_prep.support.files import cache_folder, user_path
from evil_lib.devices import chunk_size
from evil_lib.runs import store
from evil_lib.runs.execution import execute
from evil_lib.runs.migration import as_begun, with_defaults_of
from evil_lib.runs.run import Run, open_run, read_result
from evil_lib.runs.spec import RunSpec, digest, resolve
from evil_lib.training.history import OnLog
from evil_lib.training.options import MachineOptions

MOST_AT_ONCE = 8


def train(
    data: Benchmark,
    method: str = "erm",
    *,
    out: str | os.PathLike[str] | None = None,
    cache: bool = True,
    on_log: OnLog | None = None,
    **options: Any,
) -> Run:
    """Trains `method` on `data`, and returns the `Run` of the last step, or of the one `selection` picks.

    The run is kept in the folder `out` or, without one, in the cache under a key made of its options, its
    data and the library's source. A finished run is returned at once and an interrupted one resumes.
    With `cache=False` and no `out`, nothing is read or stored; nor is it if code of your own may read files.
    `evil methods` lists the options.

    `on_log` is called with each row of the history, as a dict, as soon as it is made. Rows that were stored
    earlier come first, so it sees the same rows whether the run is trained, resumed or reused.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil+rex", steps=20, width=4, sparsity=0.75)
    >>> run.result["density"]
    0.25
    """
    if on_log is not None and not callable(on_log):
        raise InputError(f"on_log takes a function, as in train(data, on_log=print), but got {on_log!r}.")
    if out is not None:
        data = as_begun(data, user_path(out), alone=True)
        return train_in(user_path(out), resolve(data, method, options), data, wait=False, on_log=on_log)
    spec = resolve(data, method, options)
    return train_in_cache(spec, data, on_log) if cache else execute(data, [(spec, None)], on_log)[0]


def train_in(folder: Path, spec: RunSpec, data: Benchmark, wait: bool, on_log: OnLog | None = None) -> Run:
    """Returns the run that `folder` holds, trained to its end. With `wait`, a busy folder is waited for."""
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
    """Returns the run from the cache, after training it there if need be."""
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
    if on_log is not None:
        for row in result["history"]:
            on_log(dict(row))
    return run


def train_together(data: Benchmark, specs: Sequence[RunSpec], out: Path | None) -> None:
    """Finishes runs that differ only in their seeds, several at once, since one would leave a GPU idle.

    It only saves time. A run that is busy, fails or does not fit is left for `train`, which says why.
    """
    spec, shape = specs[0], data.train.images.shape
    device = MachineOptions.pick(spec.options).torch_device()
    images_a_step = spec.config.run.batch_size * len(spec.header["data"]["training_domains"])
    at_once = min(MOST_AT_ONCE, chunk_size(shape, device) // images_a_step)
    runs = [(each, out / each.name if out else cached_folder(each)) for each in specs]
    left = [run for run in runs if not (run[1] / store.RESULT).exists()]
    if min(at_once, len(left)) < 2:
        return
    for start in range(0, len(left), at_once):
        group = left[start : start + at_once]
        with suppress(InputError, torch.OutOfMemoryError), ExitStack() as locks:
            if isinstance(data.train.images, Tensor):
                data = replace(data, train=replace(data.train, images=data.train.images.to(device)))
            for _, folder in group:
                locks.enter_context(store.locked(folder, wait=False))
            if not any((folder / store.RESULT).exists() for _, folder in group):
                execute(data, group)
