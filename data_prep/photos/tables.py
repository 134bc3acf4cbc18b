"""Listing the images that tables name."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from data_prep.decode import SUFFIXES
from data_prep.findings import Skipped
from data_prep.photos import names
from data_prep.photos.listing import ONLY_DOMAIN, TABLE, Listing, TableOptions, as_rows
from data_prep.photos.names import folded, split_in
from data_prep.photos.sheets import Columns, NoLabelsError, NoTableError, read_sheet
from data_prep.support.errors import InputError, printable
from data_prep.support.files import user_path

SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
WHOLE_NUMBER = re.compile(r"(-?\d+)([.,]0{1,2})?")  # 1.000 may be a thousand
EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")  # as NumPy writes a whole number
PATHS_TRIED = 20  # in each folder that a table's paths may start from
Record = dict[str, str]


def list_table(path: Path, options: TableOptions) -> Listing:
    records = Records(path.parent, options)
    records.add(path, records.read(path))
    return records.listing(printable(path.name), TABLE)


class Records:
    """Gathers the rows of one table or of several, with their paths from `root`."""

    def __init__(self, root: Path, options: TableOptions) -> None:
        self.root, self.options, self._locator = root, options, Locator()
        self.by_path: dict[str, Record] = {}
        self.skipped: list[Skipped] = []
        self.notes: list[str] = []
        self.concerns: list[str] = []
        self.headings: dict[str, str] = {}
        self._lines: dict[str, tuple[Path, int]] = {}  # by path, where a table first named it
        self._ignored: list[str] = []

    def read(self, path: Path) -> dict[int, Record]:
        """Returns a table's rows by line, with each file found."""
        columns, rows = self._read_checked(path, self.options.columns, "label")
        table, root = path.absolute(), self.root.absolute()
        start = self._locator.start(table, [row["path"] for row in rows.values()], self.options.image_root)
        if not {*columns.places, *self.options.columns} & {"domain", "split"}:
            self._add_splits(table, start, rows.values())
        for row in rows.values():
            found = self._locator.find(start, row["path"])
            row["path"] = (found.relative_to(root) if found.is_relative_to(root) else found).as_posix()
        self._ignored += columns.ignored
        self.headings |= columns.headings
        return rows

    def add(self, table: Path, rows: Mapping[int, Record], **unless_stated: str) -> None:
        """Adds a table's rows. A file may be named again, but only with the same label, split and so on."""
        for line, row in rows.items():
            record = {"domain": ONLY_DOMAIN} | unless_stated | row
            first = self.by_path.setdefault(record["path"], record)
            other, first_line = self._lines.setdefault(record["path"], (table, line))
            if any(folded(first.get(key, "")) != folded(record[key]) for key in record):
                where = (
                    f"{table}: lines {first_line} and {line}" if other == table else f"{other} and {table}"
                )
                raise InputError(f"{where} say different things of {printable(record['path'])}. Keep one.")
            if first is not record:
                self.skipped.append(Skipped(f"line {line}", "repeats an earlier row"))

    def listing(self, name: str, source: str) -> Listing:
        rows = as_rows(self.by_path.values()).fillna("")
        if self.options.edition > 1:
            names.refuse_unclear_labels(name, {self.by_path[path]["label"] for path in self._lines})
        unsplit = not any(rows.get("split", ())) and set(rows.domain) == {ONLY_DOMAIN}
        if unsplit and "split" not in self.options.columns and (splits := _splits_in_paths(rows.path)):
            rows["split"] = splits
            self.notes.append("Splits from the folders' names.")
        return Listing(
            name=name,
            source=source,
            root=self.root,
            rows=rows,
            skipped=self.skipped,
            note=" ".join(dict.fromkeys(self.notes)),
            cased=names.cased_letters(set(rows.label)) if self._lines else (),
            headings=self.headings,
            ignored_columns=list(dict.fromkeys(self._ignored)),
            concerns=self.concerns,
        )

    def _read_checked(self, path: Path, chosen: Mapping[str, str], needed: str) -> tuple[Columns, dict]:
        columns, rows = read_sheet(path, chosen, self.options, needed)
        for line, row in rows.items():
            row |= {role: _checked(f"{path}, line {line}", role, row[role]) for role in columns.places}
        if "split" in columns.places:
            cells = {f"{path}, line {line}": row["split"] for line, row in rows.items()}
            splits = names.name_splits(cells, " If this column holds no splits, set split_column=none.")
            for row in rows.values():
                row["split"] = splits[row["split"]]
        return columns, rows

    def _add_splits(self, table: Path, start: Path, rows: Collection[Record]) -> None:
        """Gives the rows their splits from a second table beside the first, as CelebA has one."""
        for other in sorted(table.parent.iterdir()):
            if other == table or not names.holds_splits(other):
                continue
            try:
                theirs = self._read_checked(other, {}, "split")[1].values()
            except (NoTableError, NoLabelsError) as error:
                self.concerns.append(f"a table of splits is left out. {error}")
                continue
            stated = {self._locator.find(start, row["path"]): row["split"] for row in theirs}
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


class Locator:
    """Finds the files that a table names. Either slash and any case will do, and a suffix may be missing."""

    def __init__(self) -> None:
        self._contents: dict[Path, tuple[dict[str, list[str]], dict[str, list[str]]]] = {}

    def find(self, start: Path, cell: str) -> Path:
        """Returns the file that a cell means, whether it is there or not."""
        found = start
        for part in Path(re.sub(r"^~(?=/)", lambda _: str(Path.home()), cell.replace("\\", "/"))).parts:
            by_name, by_stem = self._listed(found)
            matches = by_name.get(key := folded(part)) or by_stem.get(key, [])
            if len(matches) > 1 and key not in by_name:
                raise InputError(
                    f"{printable(cell)} may be {' or '.join(map(printable, sorted(matches)))} in {found}. "
                    "Write its suffix in the table, or remove one."
                )
            found /= matches[0] if len(matches) == 1 else part
        return found

    def start(self, table: Path, cells: Sequence[str], image_root: str | None) -> Path:
        """Returns the folder that the paths start from: the table's own, or else the one near it."""
        home = table.parent
        if image_root is not None:
            for folder in (user_path(image_root), home / user_path(image_root)):
                if folder.is_dir():
                    return folder.absolute()
            raise InputError(f"image_root is {image_root!r}, which is not a folder.")
        tried = cells[:: max(1, len(cells) // PATHS_TRIED)]

        def hits(folder: Path) -> int:
            return sum(os.path.isfile(self.find(folder, cell)) for cell in tried)  # noqa: PTH113

        if hits(home):
            return home
        below = _folders(home)
        near = [*below, *(inner for folder in below for inner in _folders(folder)), home.parent]
        counts = {folder: hits(folder) for folder in near}
        most = max(counts.values())
        best = [folder for folder in near if counts[folder] == most > len(tried) / 2]
        if split := split_in(table.stem):  # train.csv lists train/, even if test/ has the same names
            best = [folder for folder in best if split_in(folder.name) == split] or best
        if len(best) > 1:
            raise InputError(
                f"The files of {table} are in both {best[0]} and {best[1]}. Choose with image_root."
            )
        return best[0] if best else home

    def _listed(self, folder: Path) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        if folder not in self._contents:
            by_name, by_stem = self._contents[folder] = defaultdict(list), defaultdict(list)
            with suppress(OSError):  # the image is then reported as unreadable
                for entry in folder.iterdir():
                    by_name[folded(entry.name)].append(entry.name)
                    if entry.suffix.lower() in SUFFIXES:
                        by_stem[folded(entry.stem)].append(entry.name)
        return self._contents[folder]


def _folders(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and not entry.name.startswith("."))
    return []


def _splits_in_paths(paths: Iterable[str]) -> list[str]:
    """Returns each path's split if all start with one, as `train/1.jpg` and `test/1.jpg` do."""
    tops = [path.rpartition("/")[0].partition("/")[0] for path in paths]
    splits = {top: split_in(top) for top in set(tops)}
    if "" in (found := set(splits.values())) or not found > {"train"}:
        return []
    return [splits[top] if splits[top] == "train" or "test" in found else "test" for top in tops]


def _checked(where: str, role: str, cell: str) -> str:
    """Returns a cell's value, and refuses an empty one. Spreadsheets and pandas write the class 3 as 3.0."""
    if not cell or SPREADSHEET_ERROR.fullmatch(cell) or "\0" in cell:
        raise InputError(f"{where}: the {role} is {repr(cell) if cell else 'empty'}. Mend or remove the row.")
    if role == "path":
        return cell
    number = names.spelt(cell).replace("−", "-")
    if EXPONENT.fullmatch(number) and float(number).is_integer():
        return str(int(float(number)))
    whole = WHOLE_NUMBER.fullmatch(number)
    return whole[1] if whole else cell
