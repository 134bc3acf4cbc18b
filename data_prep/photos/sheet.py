"""A table's header and rows, as people and spreadsheets save such files."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import IntEnum
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from data_prep.photos.columns import (
    NoLabelsError,
    candidates,
    find_columns,
    subject_columns,
    subject_of,
    unused,
)
from data_prep.photos.decode import SUFFIXES
from data_prep.photos.index import OwnOptions
from data_prep.support.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
DELIMITERS = ",;\t| "
HEADER_WITHIN = 30  # rows; a title and notes may come first
Row = tuple[int, list[str]]  # its line, and its cells


class NoTableError(InputError):
    """The file lists no images."""


class Evidence(IntEnum):
    """What speaks for one reading of a file, from the weakest."""

    ONE_COLUMN, ONE_HEADING, IMAGES, WORDS, HEADINGS = range(5)


class _Start(NamedTuple):
    evidence: tuple[Evidence, int]  # and the number of known headings
    delimiter: str
    header: list[str]
    line: int  # the last before the rows


class Sheet(NamedTuple):
    headings: dict[str, str]  # by role
    ignored: list[str]  # the other headings
    rows: Iterator[tuple[int, dict[str, str]]]  # each line's cells, by role


def read_sheet(path: Path, chosen: Mapping[str, str], options: OwnOptions, needed: str = "label") -> Sheet:
    text = _text(path)
    header, rows = _json_lines(path, text) if path.suffix.lower() == ".jsonl" else _split(path, text, chosen)
    if not (first := next(rows, None)):
        raise InputError(f"{path} has a header and no rows.")
    headings = header or _numbers(path, _trimmed(first[1]), chosen)
    images = [at for at, cell in enumerate(first[1][: len(headings)]) if names_image(cell)]
    columns = find_columns(path, headings, chosen, images[0] if len(images) == 1 else None, needed)
    width, roles = len(headings) if header else len(_trimmed(first[1])), candidates(header, chosen)
    subjects = subject_columns(headings, columns, options)
    columns.pop("subject", None)

    def records() -> Iterator[tuple[int, dict[str, str]]]:
        for line, cells in chain([first], rows):
            if any(cells[width:]):
                raise InputError(
                    f"{path}, line {line}: there are more cells than columns. Quote a name that holds a "
                    "comma, or whatever else separates the cells."
                )
            cells += [""] * width
            # Joined files repeat their header.
            if names_image(cells[columns["path"]]) or not roles or candidates(cells, chosen) != roles:
                whose = {"subject": subject_of([cells[at] for at in subjects])} if subjects else {}
                yield line, {role: cells[at] for role, at in columns.items()} | whose

    named = {role: headings[at] for role, at in columns.items()}
    if subjects:
        named["subject"] = " or ".join(headings[at] for at in subjects)
    return Sheet(named, [headings[at] for at in unused(headings, columns) if at not in subjects], records())


def names_image(cell: str) -> bool:
    return os.path.splitext(cell)[1].lower() in SUFFIXES and "://" not in cell  # noqa: PTH122


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))  # UTF-8, 16 or 32, with or without a mark
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None


def _json_lines(path: Path, text: str) -> tuple[list[str], Iterator[Row]]:
    items = {}
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        with suppress(ValueError, RecursionError):
            items[line] = json.loads(content)
        if content.strip() and not isinstance(items.get(line), dict):
            raise InputError(f"{path}, line {line}: each line must be one JSON object. Mend it.")
    keys = list(dict.fromkeys(key for item in items.values() for key in item))
    return keys, (
        (
            line,
            [str(item[key]) if isinstance(item.get(key), str | int | float | list) else "" for key in keys],
        )
        for line, item in items.items()
    )


def _split(path: Path, text: str, chosen: Mapping[str, str]) -> tuple[list[str], Iterator[Row]]:
    """The header, if there is one, and the rows."""
    heads = {each: list(islice(_rows(path, text, each), HEADER_WITHIN)) for each in DELIMITERS}
    found = [start for each, rows in heads.items() for start in _starts(rows, each, chosen)]
    if not found:
        raise NoTableError(
            f"{path} needs a header with the columns path and label, or lines that start with an image's "
            "name. If its headings are others, give them as path_column and label_column."
        )
    _, delimiter, header, start = max(found, key=lambda each: each.evidence)
    body = dropwhile(lambda row: row[0] <= start, _rows(path, text, delimiter, check=True))
    if delimiter == " ":
        return header, ((line, _whole_paths(cells, len(_trimmed(header)))) for line, cells in body)
    return header, body


def _starts(rows: list[Row], delimiter: str, chosen: Mapping[str, str]) -> Iterator[_Start]:
    """Where the table may start: at a row of known headings, or at the first that names an image."""
    spaced = delimiter == " "
    for (line, cells), (_, below) in zip(rows, [*rows[1:], *rows[-1:]], strict=True):
        roles = candidates(cells, chosen)
        if "path" in roles and not any(map(names_image, cells)) and (not spaced or len(_trimmed(below)) > 1):
            headings = Evidence.WORDS if spaced else Evidence.HEADINGS  # any title has spaces
            evidence = headings if len(roles) > 1 else Evidence.ONE_HEADING
            yield _Start(
                (evidence if len(cells) > 1 else Evidence.ONE_COLUMN, len(roles)), delimiter, cells, line
            )
    if named := [at for at, (_, cells) in enumerate(rows) if any(map(names_image, cells))]:
        (line, cells), above = rows[named[0]], _trimmed(rows[named[0] - 1][1]) if named[0] else []
        width = len(_whole_paths(cells, 0) if spaced else _trimmed(cells))
        if above and len(above) == width - 1:  # CelebA and R give the first column no heading
            above = ["", *above]
        header = above if len(above) in (width, len(_trimmed(cells)), len(cells)) else []
        wide = any(len(_trimmed(rows[at][1])) > 1 for at in named)
        yield _Start((Evidence.IMAGES if wide else Evidence.ONE_COLUMN, 0), delimiter, header, line - 1)


def _whole_paths(cells: list[str], width: int) -> list[str]:
    """Between spaces, the cells beyond `width` are pieces of the path. With no width, it starts the line."""
    cells = _trimmed(cells)
    end = next((at + 1 for at, cell in enumerate(cells) if names_image(cell)), 1)
    start = max(0, end - 1 - max(0, len(cells) - width))
    return [*cells[:start], " ".join(cells[start:end]), *cells[end:]]


def _rows(path: Path, text: str, delimiter: str, check: bool = False) -> Iterator[Row]:
    """Those that are not blank."""
    if delimiter == " ":
        text = text.replace("\t", " ").replace("\xa0", " ")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    previous = 0
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if check and reader.line_num > previous + 1:
                _refuse_swallowed_rows(path, cells, reader.line_num, delimiter)
            previous = reader.line_num
            if any(cells):
                yield previous, cells
    except csv.Error as error:
        if check:
            raise InputError(f"{path} is not a well-formed CSV: {error}.") from error


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]


def _refuse_swallowed_rows(path: Path, cells: list[str], last_line: int, delimiter: str) -> None:
    """A note may span lines, but not lines that name images: then its quote was never closed."""
    lines = [line for cell in cells for line in cell.splitlines()[1:]]
    if any(delimiter in line and suffix in line.lower() for line in lines for suffix in SUFFIXES):
        raise InputError(f"{path}, line {last_line - len(lines)}: a quote is opened and not closed. Mend it.")


def _numbers(path: Path, cells: list[str], chosen: Mapping[str, str]) -> list[str]:
    """The headings of a list that has none."""
    numbers = [str(at + 1) for at in range(len(cells))]
    if len(cells) == 2 or (len(cells) > 2 and "label" in chosen):
        return numbers
    if len(cells) == 6 and all(re.fullmatch(r"[\d.]+", cell) for cell in cells[2:]):
        return numbers[:2]  # and a box, as Tiny ImageNet has
    if len(cells) == 1:
        raise NoLabelsError(f"{path} names images, and not their classes. Add a label to each line.")
    raise InputError(
        f"{path} has {len(cells)} columns and needs a header. Or say which is which by number, as in "
        "label_column=2."
    )
