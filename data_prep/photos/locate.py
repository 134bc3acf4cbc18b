"""Finding the files that a table names, as the system that wrote the table would."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from data_prep.photos.decode import SUFFIXES
from data_prep.photos.names import folded, printable
from data_prep.photos.split_names import split_in
from data_prep.support.errors import InputError
from data_prep.support.files import user_path

PROBES = 20  # paths that are tried in each folder that the table may start from


class Locator:
    """Either slash and any letter case will do, and an image's suffix may be left out."""

    def __init__(self) -> None:
        self._contents: dict[Path, tuple[dict[str, list[str]], dict[str, list[str]]]] = {}

    def find(self, start: Path, cell: str) -> Path:
        found = start
        for part in Path(re.sub(r"^~(?=/)", lambda _: str(Path.home()), cell.replace("\\", "/"))).parts:
            names, stems = self._listed(found)
            matches = names.get(key := folded(part)) or stems.get(key, [])
            if len(matches) > 1 and key not in names:
                raise InputError(
                    f"{printable(cell)} may be {' or '.join(map(printable, sorted(matches)))} in {found}. "
                    "Write its suffix in the table, or remove one."
                )
            found /= matches[0] if len(matches) == 1 else part
        return found

    def start(self, table: Path, cells: Sequence[str], image_root: str | None) -> Path:
        """The table's own folder if the files are there, and else the one folder near it that has them."""
        home = table.parent
        if image_root is not None:
            given = user_path(image_root)
            if folder := next((each for each in (given, home / given) if each.is_dir()), None):
                return folder.absolute()
            raise InputError(f"image_root is {image_root!r}, which is not a folder.")
        probes = cells[:: max(1, len(cells) // PROBES)]

        def hits(folder: Path) -> int:
            return sum(os.path.isfile(self.find(folder, cell)) for cell in probes)  # noqa: PTH113

        if hits(home):
            return home
        below = _folders(home)
        near = [*below, *(inner for folder in below for inner in _folders(folder)), home.parent]
        counts = {folder: hits(folder) for folder in near}
        most = max(counts.values())
        best = [folder for folder in near if counts[folder] == most > len(probes) / 2]
        split = split_in(table.stem)
        best = [folder for folder in best if split and split_in(folder.name) == split] or best
        if len(best) > 1:
            raise InputError(
                f"The files of {table} are in both {best[0]} and {best[1]}. Choose with image_root."
            )
        return best[0] if best else home

    def _listed(self, folder: Path) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        if folder not in self._contents:
            names, stems = self._contents[folder] = defaultdict(list), defaultdict(list)
            with suppress(OSError):  # the image is then reported as unreadable
                for entry in folder.iterdir():
                    names[folded(entry.name)].append(entry.name)
                    if entry.suffix.lower() in SUFFIXES:
                        stems[folded(entry.stem)].append(entry.name)
        return self._contents[folder]


def _folders(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and not entry.name.startswith("."))
    return []
