"""Reading a table as people and spreadsheets save it, and finding what each of its columns holds."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from data_prep.decode import SUFFIXES
from data_prep.photos.listing import NO_COLUMN, OwnOptions
from data_prep.photos.names import MISSING_VALUES, folded, plain
from data_prep.support.errors import InputError, printable, unknown

# The headings of each role, in ranks. A lower rank counts only if the table has none of a higher one.
HEADINGS = {
    "path": (
        "path",
        "file filename filepath image imagepath",
        "img imgpath imgfile imgfilename imgname imagefile imagefilename imagename fname filenames filepaths "
        "paths images pixelvalues",
        "imageid imgid fileid",
        "id name x",
    ),
    "label": (
        "label",
        "class",
        "y target category labels classname labelname categoryname",
        "classid labelid categoryid",
        "diagnosis dx",
    ),
    "domain": ("domain", "environment"),
    "group": ("group", "place a background attribute spurious confounder"),
    "split": ("split", "partition subset set usage"),
}
# Whose image it is, from the widest: a patient may have several lesions. A word with a star has other
# meanings, and counts only before "id" or the like.
SUBJECTS = (
    "patient pat* pt* pid mrn subject subj participant person* individual* volunteer donor animal* speaker "
    "signer writer case* lesion specimen slide wsi* study* studyinstance* exam* series* seriesinstance* "
    "video vid* clip* sequence* seq*"
)
NUMBER_WORDS = "id ids uid uuid no nr num number name code key index idx"
NO_SUBJECT = {*MISSING_VALUES, "", "-", "?", "-1", "none", "unknown"}
DELIMITERS = ",;\t| "
HEADER_WITHIN = 30  # rows; a title and notes may come first
Row = tuple[int, list[str]]  # its line, and its cells


class NoTableError(InputError):
    """The file lists no images."""


class NoLabelsError(InputError):
    """The table names images, and not their classes."""


class Columns(NamedTuple):
    places: dict[str, int]  # by role
    subjects: list[int]  # the places of those that say whose image it is, the widest first
    headings: dict[str, str]  # by role
    ignored: list[str]  # the other headings


def find_columns(
    owner: object,
    headings: Sequence[str],
    chosen: Mapping[str, str],
    options: OwnOptions,
    path: int | None = None,
    needed: str = "label",
) -> Columns:
    """Returns which column plays which role. `path` is the place of the images, where the cells show it."""
    found, shown = _candidates(headings, chosen), [printable(heading) for heading in headings if heading]
    for role, wanted in chosen.items():
        if role not in found and (folded(wanted) not in NO_COLUMN or role in ("path", "label")):
            error = NoLabelsError if role == "label" else InputError
            raise error(f"{owner}: {unknown(f'{role}_column', wanted, shown)}")
    sure = any(plain(headings[at]) in " ".join(HEADINGS["path"][:2]).split() for at in found.get("path", []))
    if path is not None and "path" not in chosen and not sure:
        found["path"] = [path]
    for role, (first, *others) in found.items():
        if others:
            raise InputError(
                f"{owner} has two columns that could be the {role}: {headings[first]!r} and "
                f"{headings[others[0]]!r}. Keep one, or choose with {role}_column."
            )
    places = {role: each[0] for role, each in found.items()}
    # A column with no heading does not count: pandas and R write their row numbers so.
    rest = [at for at, heading in enumerate(headings) if heading and at not in places.values()]
    if needed not in places and len(rest) == 1:
        places[needed] = rest.pop()
    for role in ("path", needed):
        if role not in places:
            raise NoLabelsError(
                f"{owner} has no {role} column. Name one with {role}_column: {', '.join(shown)}."
            )
    if "subject" in places:
        subjects = [places.pop("subject")]
    else:  # a subject may also be the group, but as the label or the domain it is what the user splits by
        free = [at for at in range(len(headings)) if at in rest or at == places.get("group")]
        ranks = {at: rank for at in free if (rank := _subject_rank(headings[at])) is not None}
        subjects = sorted(ranks, key=ranks.__getitem__)
    named = {role: printable(headings[at]) for role, at in places.items()}
    if subjects := subjects if options.finds_subjects else []:
        named["subject"] = printable(" or ".join(headings[at] for at in subjects))
    return Columns(places, subjects, named, [printable(headings[at]) for at in rest if at not in subjects])


def subject_of(cells: Sequence[str]) -> str:
    """Returns an image's subject from the first of these cells that is known, or "" if it stands alone."""
    known = (f"{at} {cell}" for at, cell in enumerate(cells) if folded(cell) not in NO_SUBJECT)
    return next(known, "").removesuffix(".0")


def read_sheet(
    path: Path, chosen: Mapping[str, str], options: OwnOptions, needed: str = "label"
) -> tuple[Columns, dict[int, dict[str, str]]]:
    """Returns a table's columns, and its rows by line. A row holds its cells by role."""
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))  # UTF-8, 16 or 32, with or without a mark
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None
    header, rows = _json_lines(path, text) if path.suffix.lower() == ".jsonl" else _split(path, text, chosen)
    if not (first := next(rows, None)):
        raise InputError(f"{path} has a header and no rows.")
    headings = header or _numbers(path, _trimmed(first[1]), chosen)
    images = [at for at, cell in enumerate(first[1][: len(headings)]) if _names_image(cell)]
    columns = find_columns(path, headings, chosen, options, images[0] if len(images) == 1 else None, needed)
    width, roles, records = len(header or _trimmed(first[1])), _candidates(header, chosen), {}
    for line, cells in chain([first], rows):
        if any(cells[width:]):
            raise InputError(
                f"{path}, line {line}: there are more cells than columns. Quote a name that holds a "
                "comma, or whatever else separates the cells."
            )
        cells += [""] * width
        if roles and not _names_image(cells[columns.places["path"]]) and _candidates(cells, chosen) == roles:
            continue  # joined files repeat their header
        records[line] = {role: cells[at] for role, at in columns.places.items()}
        if columns.subjects:
            records[line]["subject"] = subject_of([cells[at] for at in columns.subjects])
    if not records:
        raise InputError(f"{path} has a header and no rows.")
    return columns, records


def _candidates(headings: Sequence[str], chosen: Mapping[str, str]) -> dict[str, list[int]]:
    """Returns the places of the columns that may play a role, for each role that has any."""
    names = [plain(heading) for heading in headings]
    found = {
        role: [at for at, heading in enumerate(headings) if heading.strip() == wanted and wanted]
        or [at for at, name in enumerate(names) if name == plain(wanted) and name]
        for role, wanted in chosen.items()
    }
    free = {at: name for at, name in enumerate(names) if not any(at in each for each in found.values())}
    if "x" in names and "y" in names and len(names) > 2:  # a position in the image
        free = {at: name for at, name in free.items() if name not in ("x", "y")}
    if "y" not in names:  # only beside `y` is `a` the attribute
        free = {at: name for at, name in free.items() if name != "a"}
    for role, ranks in HEADINGS.items():
        if role in ("group", "split") and found["domain"] and "domain" not in chosen:
            ranks = ranks[:1]  # a table that has domains is complete, so we do not guess at the rest
        by_rank = ([at for at in free if free[at] in rank.split()] for rank in ranks)
        found.setdefault(role, next(filter(None, by_rank), []))
    return {role: places for role, places in found.items() if places}


def _subject_rank(heading: str) -> int | None:
    """Returns the place of a heading among `SUBJECTS`, or None.

    >>> from data_prep.photos.sheets import _subject_rank
    >>> [_subject_rank(each) for each in ("Patient ID", "case_no", "case", "patient_age")]
    [0, 16, None, None]
    """
    name = plain(heading)
    stems = {name.removesuffix(word) for word in NUMBER_WORDS.split() if name.endswith(word)}
    ranks = (at for at, word in enumerate(SUBJECTS.split()) if word == name or word.rstrip("*") in stems)
    return next(ranks, None)


def _names_image(cell: str) -> bool:
    return os.path.splitext(cell)[1].lower() in SUFFIXES and "://" not in cell  # noqa: PTH122


def _json_lines(path: Path, text: str) -> tuple[list[str], Iterator[Row]]:
    items = {}
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        with suppress(ValueError, RecursionError):
            items[line] = json.loads(content)
        if content.strip() and not isinstance(items.get(line), dict):
            raise InputError(f"{path}, line {line}: each line must be one JSON object. Mend it.")

    def cell(value: object) -> str:
        return str(value) if isinstance(value, str | int | float | list) else ""

    keys = list(dict.fromkeys(key for item in items.values() for key in item))
    return keys, ((line, [cell(item.get(key)) for key in keys]) for line, item in items.items())


def _split(path: Path, text: str, chosen: Mapping[str, str]) -> tuple[list[str], Iterator[Row]]:
    """Returns the header, if there is one, and the rows, with the delimiter that makes most sense of them."""
    heads = {each: list(islice(_rows(path, text, each), HEADER_WITHIN)) for each in DELIMITERS}
    found = [(*start, each) for each, rows in heads.items() for start in _starts(rows, each == " ", chosen)]
    if not found:
        raise NoTableError(
            f"{path} needs a header with the columns path and label, or lines that start with an image's "
            "name. If its headings are others, give them as path_column and label_column."
        )
    _, header, start, delimiter = max(found, key=lambda each: each[0])
    body = dropwhile(lambda row: row[0] <= start, _rows(path, text, delimiter, check=True))
    if delimiter == " ":
        return header, ((line, _whole_paths(cells, len(_trimmed(header)))) for line, cells in body)
    return header, body


def _starts(rows: list[Row], spaced: bool, chosen: Mapping[str, str]) -> Iterator[tuple[tuple, list, int]]:
    """Yields where the table may start: how likely that is, the header, and the line before the rows.

    The likeliest is a row of several known headings, though less so between spaces, which any title has.
    Then comes the first row that names an image, then a row with one known heading, and last a lone column.
    """
    for (line, cells), (_, below) in zip(rows, [*rows[1:], *rows[-1:]], strict=True):
        roles = _candidates(cells, chosen)
        if "path" in roles and not any(map(_names_image, cells)) and (not spaced or len(_trimmed(below)) > 1):
            several = 3 if spaced else 4
            rank = several if len(roles) > 1 else 1
            yield (rank if len(cells) > 1 else 0, len(roles)), cells, line
    if named := [at for at, (_, cells) in enumerate(rows) if any(map(_names_image, cells))]:
        line, cells = rows[named[0]]
        above = _trimmed(rows[named[0] - 1][1]) if named[0] else []
        widths = len(_whole_paths(cells, 0) if spaced else _trimmed(cells)), len(_trimmed(cells)), len(cells)
        if above and len(above) == widths[0] - 1:  # CelebA and R give the first column no heading
            above = ["", *above]
        wide = any(len(_trimmed(rows[at][1])) > 1 for at in named)
        yield (2 if wide else 0, 0), above if len(above) in widths else [], line - 1


def _whole_paths(cells: list[str], width: int) -> list[str]:
    """Rejoins a path that has spaces, so that `width` cells are left. With no width, it starts the line."""
    cells = _trimmed(cells)
    end = next((at + 1 for at, cell in enumerate(cells) if _names_image(cell)), 1)
    start = max(0, end - 1 - max(0, len(cells) - width))
    return [*cells[:start], " ".join(cells[start:end]), *cells[end:]]


def _rows(path: Path, text: str, delimiter: str, check: bool = False) -> Iterator[Row]:
    """Yields the rows that are not blank. With `check`, a malformed file is refused."""
    if delimiter == " ":
        text = text.replace("\t", " ").replace("\xa0", " ")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            # A note may span lines, but not lines that name images: then its quote was never closed.
            inner = [line.lower() for cell in cells for line in cell.splitlines()[1:]]
            if check and any(delimiter in line and suffix in line for line in inner for suffix in SUFFIXES):
                line = reader.line_num - len(inner)
                raise InputError(f"{path}, line {line}: a quote is opened and not closed. Mend it.")
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        if check:
            raise InputError(f"{path} is not a well-formed CSV: {error}.") from error


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]


def _numbers(path: Path, cells: list[str], chosen: Mapping[str, str]) -> list[str]:
    """Returns the headings 1, 2 and so on, for a list that has none."""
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
