"""Finding the finished runs under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from data_prep.support.errors import InputError
from data_prep.support.options import convert
from evil_lib.reports.comparison import measures
from evil_lib.reports.domainbed import read_domainbed, settle_seeds
from evil_lib.reports.options import comparable, part_options, place_of
from evil_lib.runs.run import read_result
from evil_lib.runs.store import CHECKPOINT, LOCK, RESULT, Record
from evil_lib.sweeps.failures import FAILURE, read_failure

Selection = Literal["last", "validation", "worst-group", "oracle"]
DOMAINBEDS = "results.jsonl"
EXAMPLES = 5


def read_records(place: Path, selection: str | None) -> tuple[list[Record], list[str]]:
    """The runs, and notes on what was left out.

    Our runs made their selection as they trained, so `selection` keeps those that made that one. DomainBed's
    record every checkpoint, and are selected here, by training-domain validation unless told otherwise.
    """
    rule = None if selection is None else convert("selection", selection, Selection)
    try:
        place.stat()
    except FileNotFoundError:
        raise InputError(f"There is no folder or file {place}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {place}: {error.strerror}.") from error
    ours, theirs, failed, unfinished = [], [], [], 0
    notes: list[str] = []
    unreadable: list[OSError] = []
    for folder, names in _folders(place, unreadable):
        if RESULT in names:
            ours.append(_read_ours(folder))
        elif FAILURE in names:
            failed.append(f"{folder.name} failed: {read_failure(folder)}")
        elif CHECKPOINT in names or LOCK in names:
            unfinished += 1
        for name in names:
            if name == DOMAINBEDS or (folder / name == place and name != RESULT):
                theirs += read_domainbed(folder / name, rule or "validation", notes)
    settle_seeds(theirs)
    kept = [record for record in ours if rule in (None, record["config"].get("selection", "last"))]
    notes += _left_out("Failed runs", len(failed), failed)
    causes = [f"Cannot read {error.filename}: {error.strerror}." for error in unreadable]
    notes += _left_out("Unreadable files and folders", len(causes), causes)
    notes += _left_out("Unfinished runs", unfinished, [])
    if not kept + theirs:
        wanted = (
            f" that was trained with selection={rule}"
            if ours or rule == "worst-group"
            else f": no {RESULT} or {DOMAINBEDS}"
        )
        raise InputError(" ".join([f"{place} holds no finished run{wanted}.", *notes]))
    notes += _left_out("Runs with another selection", len(ours) - len(kept), [])
    return sorted(kept + theirs, key=_row_order), notes


def _folders(place: Path, unreadable: list[OSError]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, whatever links lead to it, with its files. Hidden folders are passed over."""
    walk = os.walk(place, onerror=unreadable.append, followlinks=True)
    seen = set(Path(os.path.realpath(place)).parents)  # a link upwards would bring in other studies
    if place.is_file():
        walk, seen = iter([(str(place.parent), [], [place.name])]), set()
    for top, below, names in walk:
        if (real := Path(top).resolve()) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith("."))
        for path in [Path(top, name) for name in names]:
            try:
                if path == place or path.name in (RESULT, FAILURE, DOMAINBEDS):
                    path.open("rb").close()
                elif os.path.islink(path):  # noqa: PTH114  pathlib's raises without permission
                    path.stat()  # a broken link, or a loop of them, may have led to runs
            except OSError as error:
                unreadable.append(error)
                names = [] if path.name == RESULT else [name for name in names if name != path.name]
        yield Path(top), names


def _row_order(record: Record) -> tuple[object, ...]:
    """ERM first, and a method's variants by the values that were set for them."""
    method, trial = record["config"]["method"], record["config"]["trial"]
    values = (
        (name, value, "") if isinstance(value, int | float) else (name, 0, str(value))
        for name, value in part_options(record).items()
        if not (trial and name in record["searched"])
    )
    return method != "erm", method, trial, sorted(values)


def _left_out(what: str, count: int, causes: list[str]) -> list[str]:
    more = f" The first {EXAMPLES} follow." if len(causes) > EXAMPLES else ""
    return [f"{what}, which are left out: {count}.{more}", *causes[:EXAMPLES]] if count else []


def _read_ours(folder: Path) -> Record:
    record = read_result(folder)
    try:  # so that what it lacks shows here, where its file is known
        place_of(comparable([record]))
        measures(record)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{folder / RESULT} is damaged: it has no usable {error}.") from error
    return record
