"""A run's folder: JSON and safetensors, each written atomically and with a format version."""

import hashlib
import json
import math
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from data_prep.support.errors import InputError
from data_prep.support.files import make_folder, write_atomically

FORMAT = 1
RESULT, MODEL, CHECKPOINT = "result.json", "model.safetensors", "checkpoint.safetensors"
PREVIOUS, FLAGS, LOCK = "checkpoint.previous.safetensors", "flags.safetensors", ".lock"

Record = dict[str, Any]  # what came of a run: the content of its result.json


class DamagedFileError(InputError):
    """A stored file is missing or cannot be read."""


def as_json(value: Any) -> Any:
    """Returns `value` as strict JSON holds it: tuples are lists, and NaN is null."""
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    write_atomically(path, (json.dumps(as_json({"format": FORMAT, **record}), indent=1) + "\n").encode())


def read_record(path: Path, needed: tuple[str, ...]) -> Record:
    with _reading(path):
        return _checked(path, json.loads(path.read_bytes()), needed)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    header = as_json({"format": FORMAT, **record, "sha256": _checksum(plain, record)})
    write_atomically(path, save(plain, {"record": json.dumps(header)}))


def read_tensors(path: Path, needed: tuple[str, ...] = ()) -> tuple[dict[str, Tensor], Record]:
    with _reading(path), safe_open(path, framework="pt") as file:
        record = _checked(path, json.loads((file.metadata() or {}).get("record", "{}")), needed)
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if record.pop("sha256", None) != _checksum(tensors, record):
            raise ValueError("its checksum is wrong")
        return tensors, record


def headers(folder: Path, alone: bool = False) -> Iterator[Record]:
    """Yields the records of the runs in the subfolders or, with `alone`, of the folder's own run."""
    for path in sorted(folder.glob("*.safetensors" if alone else "*/*.safetensors")):
        with (
            suppress(OSError, SafetensorError, ValueError, KeyError, TypeError),
            safe_open(path, "np") as file,
        ):
            record = json.loads(file.metadata()["record"])
            if {"config", "data"} <= set(record):
                yield record


def refuse_foreign_files(folder: Path) -> None:
    """Refuses a sound file that is somebody else's, and has a name that a run would take."""
    for path in (folder / name for name in (CHECKPOINT, PREVIOUS, FLAGS)):
        with suppress(OSError, SafetensorError), safe_open(path, "np") as file:
            if "record" not in (file.metadata() or {}):
                raise DamagedFileError(f"{path} is not ours. Move it, or choose another folder.")


def write_checkpoint(folder: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """Writes a checkpoint. The one before stays, in case this one is never finished or is damaged later."""
    if (folder / CHECKPOINT).exists():
        (folder / CHECKPOINT).replace(folder / PREVIOUS)
    write_tensors(folder / CHECKPOINT, tensors, record)


def read_checkpoint(folder: Path, needed: tuple[str, ...]) -> tuple[dict[str, Tensor], Record] | None:
    """Returns the newest sound checkpoint, if there is one. A damaged one is moved aside, not deleted."""
    for path in (path for path in (folder / CHECKPOINT, folder / PREVIOUS) if path.exists()):
        try:
            return read_tensors(path, needed)
        except DamagedFileError as error:
            aside = path.replace(path.with_suffix(f".{uuid.uuid4().hex[:8]}.damaged"))
            warnings.warn(
                f"{path} is damaged ({error.__cause__}), and is now {aside.name}. Its steps are taken again.",
                stacklevel=2,
            )
    return None


def _checksum(tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> str:
    """Returns a hash of the content. safetensors has none, so a flipped bit would pass for a weight."""
    digest = hashlib.sha256(json.dumps(as_json({**record, "format": None}), sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@contextmanager
def locked(folder: Path, wait: bool) -> Iterator[None]:
    """Holds the lock that lets only one process at a time train in a folder."""
    make_folder(folder)
    try:
        held = FileLock(folder / LOCK).acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise InputError(
            f"Another process is training in {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error
    with held:
        for name in (RESULT, MODEL, FLAGS, CHECKPOINT):  # what a killed writer left
            for partial in folder.glob(f".{name}.*.partial"):
                partial.unlink()
        yield


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise DamagedFileError(f"{path} is missing. Restore it, or train again in an empty folder.") from None
    except (OSError, ValueError, SafetensorError) as error:
        raise DamagedFileError(
            f"{path} is damaged or is not ours ({error}). Restore it, or train again in an empty folder."
        ) from error


def _checked(path: Path, record: Any, needed: tuple[str, ...]) -> Record:
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise ValueError("it has no format version")
    if record["format"] > FORMAT:
        raise InputError(
            f"{path} has format {record['format']}, and this version reads up to {FORMAT}. Upgrade."
        )
    if missing := [key for key in needed if key not in record]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    return record
