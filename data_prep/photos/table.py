"""Listing the images that a CSV names, as people and spreadsheets save such files."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from data_prep.findings import Skipped
from data_prep.photos.decode import SUFFIXES
from data_prep.photos.listing import SPLITS, TABLE, Listing, as_rows
from data_prep.photos.names import folded, printable
from data_prep.support.errors import InputError, unknown

NEEDED, OPTIONAL = ("path", "label", "domain"), ("group", "split")
OTHER_HEADINGS = {
    **dict.fromkeys(("file", "filename", "filepath", "image", "imagepath"), "path"),
    "class": "label",
    "environment": "domain",
}
OTHER_SPLITS = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}
ONLY_DOMAIN = "all"  # of a table that has splits and no domains
HEADER_WITHIN = 30  # rows; a title and notes may come first
SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")


def list_table(path: Path) -> Listing:
    records: dict[str, tuple[int, dict[str, str]]] = {}
    skipped = []
    locate = _locator(path.parent)
    for line, record in _records(path):
        record["path"] = locate(record["path"])
        record.setdefault("domain", ONLY_DOMAIN)
        first_line, first = records.setdefault(record["path"], (line, record))
        if any(folded(first[key]) != folded(record[key]) for key in record):
            raise InputError(
                f"{path}: lines {first_line} and {line} say different things of "
                f"{printable(record['path'])}. Keep one."
            )
        if first_line != line:
            skipped.append(Skipped(f"line {line}", "repeats an earlier row"))
    if not records:
        raise InputError(f"{path} has a header and no rows.")
    rows = as_rows([record for _, record in records.values()])
    return Listing(printable(path.name), TABLE, path.parent, rows, skipped, origin=path)


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        reader, header = _past_header(path, _text(path))
        columns = _columns(header)
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(re.search(rf"[\r\n].*{re.escape(reader.dialect.delimiter)}", cell) for cell in cells):
                _refuse_swallowed_rows(path, cells, reader.line_num)
            if not any(cells) or _columns(cells) == columns:  # joined files repeat their header
                continue
            where = f"{path}, line {reader.line_num}"
            if any(cells[len(header) :]):
                raise InputError(f"{where}: there are more cells than headings. Quote a name with a comma.")
            cells += [""] * len(header)
            yield reader.line_num, {name: _value(where, name, cells[at[0]]) for name, at in columns.items()}
    except csv.Error as error:
        raise InputError(f"{path} is not a well-formed CSV: {error}.") from error


def _refuse_swallowed_rows(path: Path, cells: list[str], last_line: int) -> None:
    """A note may span lines, but not lines that name images: then its quote was never closed."""
    lines = [line for cell in cells for line in cell.splitlines()[1:]]
    if any(suffix in line.lower() for line in lines for suffix in SUFFIXES):
        raise InputError(f"{path}, line {last_line - len(lines)}: a quote is opened and not closed. Mend it.")


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))  # UTF-8, 16 or 32, with or without a mark
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None


def _past_header(path: Path, text: str) -> tuple[Any, list[str]]:
    nearest: dict[str, list[int]] = {}
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for cells in islice(reader, HEADER_WITHIN):
            columns = _columns(cells)
            if {"path", "label"} <= columns.keys() and columns.keys() & {"domain", "split"}:
                if repeated := [name for name, at in columns.items() if len(at) > 1]:
                    raise InputError(f"{path} has two columns that could be the {repeated[0]}. Keep one.")
                return reader, cells
            nearest = max(nearest, columns, key=len)
    raise InputError(
        f"{path} needs a header with the columns path, label and domain, "
        f"and has no {' or '.join(name for name in NEEDED if name not in nearest)}. "
        "With a split column that marks the test rows, the domain may be left out."
    )


def _columns(cells: list[str]) -> dict[str, list[int]]:
    """Where each of our columns is. Another heading for one counts only if ours is absent."""
    headings = [re.sub(r"[\W_]", "", folded(cell)) for cell in cells]
    columns: dict[str, list[int]] = {}
    for position, heading in enumerate(headings):
        name = OTHER_HEADINGS.get(heading, heading)
        if name in NEEDED + OPTIONAL and (name == heading or name not in headings):
            columns.setdefault(name, []).append(position)
    return columns


def _value(where: str, column: str, cell: str) -> str:
    if not cell or SPREADSHEET_ERROR.fullmatch(cell) or "\0" in cell:
        raise InputError(
            f"{where}: the {column} is {repr(cell) if cell else 'empty'}. Mend or remove the row."
        )
    if column == "split":
        split = OTHER_SPLITS.get(folded(cell), folded(cell))
        if split not in SPLITS:
            raise InputError(f"{where}: {unknown('split', cell, SPLITS)}")
        return split
    # Spreadsheets and pandas write the class 3 as 3.0.
    whole = WHOLE_NUMBER.fullmatch(cell)
    return whole[1] if whole and column != "path" and not cell.endswith("000") else cell


def _locator(root: Path) -> Callable[[str], str]:
    """Finds files as the system that wrote the table would: by either slash, and in any letter case."""

    @cache
    def contents(folder: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        with suppress(OSError):  # the image is then reported as unreadable
            for entry in folder.iterdir():
                names.setdefault(folded(entry.name), []).append(entry.name)
        return names

    def locate(cell: str) -> str:
        found = Path()
        for part in Path(re.sub(r"^~(?=/)", lambda _: str(Path.home()), cell.replace("\\", "/"))).parts:
            matches = contents(root / found).get(folded(part), [])
            found /= matches[0] if len(matches) == 1 else part
        inside = found.is_relative_to(root.absolute())
        return (found.relative_to(root.absolute()) if inside else found).as_posix()

    return locate
