"""Finding the finished runs under a folder."""

import os
from pathlib import Path
from typing import Literal

from data_prep.support.errors import InputError
from data_prep.support.options import convert
from evil_lib.reports.domainbed import read_domainbed
from evil_lib.reports.entries import Entry, entry_of
from evil_lib.runs import store
from evil_lib.runs.run import read_result
from evil_lib.sweeps.failures import FAILURE, read_failure

Selection = Literal["last", "validation", "oracle"]
NAMED_FAILURES = 5


def read_entries(place: Path, selection: str | None) -> tuple[list[Entry], list[str]]:
    """The runs, and notes on what was left out.

    Our runs made their selection as they trained, so `selection` keeps those that made that one. DomainBed's
    record every checkpoint, and are selected here, by training-domain validation unless told otherwise.
    """
    rule = None if selection is None else convert("selection", selection, Selection)
    if not place.exists():
        raise InputError(f"There is no folder or file {place}.")
    entries: list[Entry] = []
    notes: list[str] = []
    unfinished = 0
    failed: list[Path] = []
    for folder, below, names in os.walk(place) if place.is_dir() else [(str(place.parent), [], [place.name])]:
        below[:] = sorted(name for name in below if not name.startswith("."))
        if store.RESULT in names:
            entries.append(_read_ours(Path(folder)))
        elif FAILURE in names:
            failed.append(Path(folder))
        elif store.CHECKPOINT in names or store.LOCK in names:
            unfinished += 1
        for name in names:
            if name == "results.jsonl" or (not place.is_dir() and name != store.RESULT):
                entries += read_domainbed(Path(folder, name), rule or "validation", notes)
    kept = [entry for entry in entries if rule in (None, entry.run_options["selection"])]
    if not kept:
        wanted = (
            f" that was trained with selection={rule}" if entries else ": no result.json or results.jsonl"
        )
        raise InputError(" ".join([f"{place} holds no finished run{wanted}.", *_failure_notes(failed)]))
    notes += _failure_notes(failed)
    notes += [f"Unfinished runs, which are left out: {unfinished}."] * bool(unfinished)
    notes += [f"Runs with another selection, which are left out: {len(entries) - len(kept)}."] * (
        kept != entries
    )
    return sorted(kept, key=_row_order), notes


def _row_order(entry: Entry) -> tuple[object, ...]:
    """ERM first, and a method's variants by the values that were set for them."""
    values = (
        (name, value, "") if isinstance(value, int | float) else (name, 0, str(value))
        for name, value in entry.part_options.items()
        if not (entry.trial and name in entry.searched)
    )
    return entry.dataset, entry.method != "erm", entry.method, entry.trial, sorted(values)


def _failure_notes(failed: list[Path]) -> list[str]:
    if not failed:
        return []
    more = f" The first {NAMED_FAILURES} follow." if len(failed) > NAMED_FAILURES else ""
    causes = (f"{folder.name} failed: {read_failure(folder)}" for folder in failed[:NAMED_FAILURES])
    return [f"Failed runs, which are left out: {len(failed)}.{more}", *causes]


def _read_ours(folder: Path) -> Entry:
    result = read_result(folder)
    try:
        return entry_of(result)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{folder / store.RESULT} is damaged: it has no usable {error}.") from error
