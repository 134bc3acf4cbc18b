"""Compact records of runs: one JSON object a line, in one file a study."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from data_prep.support.errors import InputError
from data_prep.support.files import user_path, write_atomically
from evil_lib.runs.provenance import LIBRARY
from evil_lib.runs.store import FORMAT, as_json, locked

Record = dict[str, Any]


class Cell(NamedTuple):
    """One run of a study. `options` holds the seed, and whatever differs from the setting's."""

    setting: str
    method: str
    options: Mapping[str, Any]

    def key(self) -> str:
        return json.dumps(as_json(self), sort_keys=True)


def cells(setting: str, method: str, seeds: Iterable[int], **options: Any) -> list[Cell]:
    return [Cell(setting, method, options | {"seed": seed}) for seed in seeds]


def shipped_folder() -> Path:
    """A wheel carries the records inside the library; a checkout has them beside it."""
    return LIBRARY / "results" if (LIBRARY / "results").is_dir() else LIBRARY.parent / "results"


class Records:
    """All records in a folder. Studies share them, so a run that two of them need is made once."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or shipped_folder()
        found = (record for path in sorted(self.folder.glob("*.jsonl")) for record in _read(path))
        self._by_key = {_cell_of(record).key(): record for record in found}

    def get(self, cell: Cell) -> Record | None:
        return self._by_key.get(cell.key())

    def table(self, wanted: Iterable[Cell]) -> pd.DataFrame:
        """One row for each of these cells that has been run, with its config and its measures."""
        found = filter(None, map(self.get, wanted))
        return pd.DataFrame([record["config"] | record for record in found])

    def add(self, study: str, record: Record) -> None:
        path = self.folder / f"{study}.jsonl"
        with locked(self.folder, wait=True):
            line = json.dumps(as_json(record), separators=(",", ":")).encode() + b"\n"
            write_atomically(path, (path.read_bytes() if path.exists() else b"") + line)
        self._by_key[_cell_of(record).key()] = as_json(record)


def open_records(folder: str | None) -> Records:
    """The shipped ones, or those in a folder that a user named."""
    path = None if folder is None else user_path(folder)
    if path and not any(path.glob("*.jsonl")):
        raise InputError(f"{path} holds no records. `evil study NAME --out DIR` makes them.")
    return Records(path)


def _cell_of(record: Record) -> Cell:
    return Cell(record["setting"], record["config"]["method"], record["options"])


def _read(path: Path) -> Iterable[Record]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    for number, line in enumerate(lines, start=1):
        try:
            record = json.loads(line)
            newer, _ = record["format"] > FORMAT, _cell_of(record)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"Line {number} of {path} is not a study's record. Remove or mend it."
            ) from error
        if newer:
            raise InputError(
                f"{path} has format {record['format']}, and this version reads up to {FORMAT}. Upgrade."
            )
        yield record
