"""Listing the images that tables name."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from data_prep.findings import Skipped
from data_prep.photos.columns import NoLabelsError, TableOptions
from data_prep.photos.listing import ONLY_DOMAIN, SPLITS, TABLE, Listing, as_rows
from data_prep.photos.locate import Locator
from data_prep.photos.names import cased_letters, folded, printable, spelt
from data_prep.photos.sheet import TABLE_SUFFIXES, NoTableError, Sheet, read_sheet
from data_prep.photos.split_names import NUMBERED, split_called, split_in, words_of
from data_prep.support.errors import InputError, unknown

SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
WHOLE_NUMBER = re.compile(r"(-?\d+)([.,]0+)?")
EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")
Record = dict[str, str]


def list_table(path: Path, options: TableOptions) -> Listing:
    tables = Tables(path.parent, options)
    tables.add(path, tables.read(path))
    return tables.listing(printable(path.name), TABLE, origin=path)


class Tables:
    """Gathers the rows of one table or of several, with their paths from `root`."""

    def __init__(self, root: Path, options: TableOptions) -> None:
        self.root, self.options, self._locator = root, options, Locator()
        self.records: dict[str, Record] = {}  # by path
        self.skipped: list[Skipped] = []
        self.notes: list[str] = []
        self.concerns: list[str] = []
        self._places: dict[str, tuple[Path, int]] = {}
        self._ignored: dict[str, None] = {}
        self._group, self._subject = "group", "subject"

    def read(self, path: Path) -> dict[int, Record]:
        """By line."""
        sheet = read_sheet(path, self.options.columns, self.options)
        rows = _checked(path, sheet)
        table, root = path.absolute(), self.root.absolute()
        start = self._locator.start(table, [row["path"] for row in rows.values()], self.options.image_root)
        if not {*sheet.headings, *self.options.columns} & {"domain", "split"}:
            self._add_splits(table, start, rows.values())
        for row in rows.values():
            found = self._locator.find(start, row["path"])
            row["path"] = (found.relative_to(root) if found.is_relative_to(root) else found).as_posix()
        self._ignored |= dict.fromkeys(map(printable, sheet.ignored))
        self._group = printable(sheet.headings.get("group", self._group))
        self._subject = printable(sheet.headings.get("subject", self._subject))
        return rows

    def subjects_in(self, path: Path) -> tuple[dict[str, str], bool]:
        """Each file's subject by the name that a table gives it, and whether the table says nothing else."""
        chosen = {role: name for role, name in self.options.columns.items() if role in ("path", "subject")}
        with suppress(InputError):  # such a table is read, or reported, as one of labels
            sheet = read_sheet(path, chosen, self.options, needed="path")
            if "subject" in sheet.headings:
                self._subject = printable(sheet.headings["subject"])
                cells = {folded(row["path"].replace("\\", "/")): row["subject"] for _, row in sheet.rows}
                return cells, len(sheet.headings) == 2 and not sheet.ignored
        return {}, False

    def add(self, path: Path, rows: Mapping[int, Record], **unless_stated: str) -> None:
        for line, row in rows.items():
            record = {"domain": ONLY_DOMAIN} | unless_stated | row
            first = self.records.setdefault(record["path"], record)
            table, first_line = self._places.setdefault(record["path"], (path, line))
            if first is record:
                continue
            if any(folded(first.get(key, "")) != folded(record[key]) for key in record):
                where = f"{path}: lines {first_line} and {line}" if table == path else f"{table} and {path}"
                raise InputError(f"{where} say different things of {printable(record['path'])}. Keep one.")
            self.skipped.append(Skipped(f"line {line}", "repeats an earlier row"))

    def listing(self, name: str, source: str, origin: Path | None = None) -> Listing:
        rows = as_rows(list(self.records.values())).fillna("")
        if self.options.edition > 1:
            refuse_several_labels(name, {self.records[path]["label"] for path in self._places})
        unsplit = not any(rows.get("split", ())) and set(rows.domain) == {ONLY_DOMAIN}
        if unsplit and "split" not in self.options.columns and (splits := _splits_in_paths(rows.path)):
            rows["split"] = splits
            self.notes.append("Splits from the folders' names.")
        return Listing(
            name,
            source,
            self.root,
            rows,
            self.skipped,
            note=" ".join(self.notes),
            origin=origin,
            cased=cased_letters(set(rows.label)),
            concerns=self.concerns,
            group_name=self._group,
            subject_name=self._subject,
            ignored_columns=list(self._ignored),
        )

    def _add_splits(self, table: Path, start: Path, rows: Collection[Record]) -> None:
        """From a second table beside the first, as CelebA has one."""
        for other in sorted(table.parent.iterdir()):
            if other == table or not holds_splits(other):
                continue
            try:
                sheet = read_sheet(other, {}, self.options, needed="split")
            except (NoTableError, NoLabelsError) as error:
                self.concerns.append(f"a table of splits is left out. {error}")
                continue
            stated = {
                self._locator.find(start, row["path"]): row["split"]
                for row in _checked(other, sheet).values()
            }
            files = [self._locator.find(start, row["path"]) for row in rows]
            if not stated.keys() & files:
                continue
            for row, file in zip(rows, files, strict=True):
                if not (split := stated.get(file, "")) or row.setdefault("split", split) != split:
                    raise InputError(
                        f"{other} gives {'another' if split else 'no'} split for {printable(file.name)}. "
                        "Mend it, or have the splits drawn with split_column=none."
                    )
            self.notes.append(f"Splits from {printable(other.name)}.")


def _splits_in_paths(paths: Iterable[str]) -> list[str]:
    """Each path's split, if all start with one, as `train/1.jpg` and `test/1.jpg` do."""
    tops = [path.rpartition("/")[0].partition("/")[0] for path in paths]
    splits = {top: split_in(top) for top in set(tops)}
    if "" in (found := set(splits.values())) or not found > {"train"}:
        return []
    return [splits[top] if splits[top] == "train" or "test" in found else "test" for top in tops]


def holds_splits(path: Path) -> bool:
    """
    >>> [holds_splits(Path(name)) for name in ("list_eval_partition.txt", "splits.csv", "train_split.csv")]
    [True, True, False]
    """
    words = {word.removesuffix("s") for word in words_of(path.stem)}
    named = "partition" in words or ("split" in words and not split_in(path.stem))
    return named and path.suffix.lower() in TABLE_SUFFIXES and not path.name.startswith(".")


def _checked(path: Path, sheet: Sheet) -> dict[int, Record]:
    rows = {
        line: {role: _value(f"{path}, line {line}", role, cell) for role, cell in cells.items()}
        for line, cells in sheet.rows
    }
    if not rows:
        raise InputError(f"{path} has a header and no rows.")
    if "split" in sheet.headings:
        cells = {f"{path}, line {line}": row["split"] for line, row in rows.items()}
        splits = name_splits(cells, " If this column holds no splits, set split_column=none.")
        for row in rows.values():
            row["split"] = splits[row["split"]]
    return rows


def refuse_several_labels(owner: str, labels: Collection[str]) -> None:
    """Such cells would each become a class of their own. `sea otter` beside `otter` is only a name."""
    parts = {label: frozenset(re.findall(r"[^\s,;|\[\]{}()'\"]+", folded(label))) for label in sorted(labels)}
    distinct, counts = set(parts.values()), Counter(part for each in parts.values() for part in each)
    # Few words that make many labels, most of which are another label and a word more.
    extended = sum(any(each - {part} in distinct for part in each) for each in distinct)
    combined = len(counts) < len(distinct) < 2 * extended
    for label, each in parts.items():
        listed = re.search(r"[;|]|^[\[{].*,", label) and any(counts[part] > 1 for part in each)
        if len(each) > 1 and (combined or listed or all(frozenset([part]) in distinct for part in each)):
            raise InputError(
                f"{owner} gives an image several labels, as in {label!r:.80}, but each image must have one "
                "class. Make a column for the label that you want. If that is one name, join it with _."
            )


def name_splits(cells: Mapping[str, str], advice: str = "") -> dict[str, str]:
    """The split that each distinct cell stands for. `cells` are by their place, in words."""
    distinct = set(cells.values())
    numbered = NUMBERED if distinct >= NUMBERED.keys() else {}
    splits = {cell: numbered.get(cell) or split_called(cell) for cell in distinct}
    for where, cell in cells.items():
        if not splits[cell]:
            numbers = " Numbers are read only if they are 0, 1 and 2, for train, validation and test."
            raise InputError(f"{where}: {unknown('split', cell, SPLITS)}{numbers * cell.isdecimal()}{advice}")
    return splits


def _value(where: str, role: str, cell: str) -> str:
    if role == "subject":
        return cell
    if not cell or SPREADSHEET_ERROR.fullmatch(cell) or "\0" in cell:
        raise InputError(f"{where}: the {role} is {repr(cell) if cell else 'empty'}. Mend or remove the row.")
    if role == "path":
        return cell
    # Spreadsheets and pandas write the class 3 as 3.0, and NumPy as 3.00e+00.
    number = spelt(cell).replace("−", "-")
    if EXPONENT.fullmatch(number) and float(number).is_integer():
        return str(int(float(number)))
    whole = WHOLE_NUMBER.fullmatch(number)
    return whole[1] if whole and not (whole[2] or "").endswith("000") else cell
