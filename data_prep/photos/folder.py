"""Finding the pictures under a folder.

Images may lie at any depth, and links are followed unless they lead to a folder above. Whatever starts with
a dot is skipped, as are system folders such as `__MACOSX`, empty folders and files that are not images.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from data_prep.findings import Skipped
from data_prep.photos.decode import is_picture
from data_prep.photos.names import printable
from data_prep.support.errors import InputError

# Besides names that start with a dot: what archives, Windows and network drives leave behind.
SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
MISPLACED = "an image outside domain/class/"
NO_IMAGE = "not an image"
BROKEN_LINK = "a link to nothing, or in a loop"


def classed(root: Path, skipped: list[Skipped], skip_broken: bool) -> Iterator[tuple[str, ...]]:
    """Those of `walk` that lie in a domain and a class."""
    for parts in walk(root, skipped, skip_broken):
        if len(parts) < 3:
            skipped.append(Skipped(printable("/".join(parts)), MISPLACED))
        else:
            yield parts


def walk(
    folder: Path,
    skipped: list[Skipped],
    skip_broken: bool = False,
    parts: tuple[str, ...] = (),
    above: tuple[Path, ...] = (),
) -> Iterator[tuple[str, ...]]:
    """The path of each picture under `folder`, in pieces. All else is added to `skipped`.

    A broken link near the top may have been a whole domain or class, so only `skip_broken` passes over it.
    """

    def skip(reason: str, *name: str) -> None:
        skipped.append(Skipped(printable("/".join((*parts, *name))), reason))

    with os.scandir(folder) as found:  # before `resolve`, which raises no OSError on a loop of links
        entries = sorted(found, key=lambda entry: entry.name)
    if (real := folder.resolve()) in above:
        skip("a link to a folder above it")
        return
    if not entries:
        skip("an empty folder")
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in SYSTEM_NAMES:
            skip("hidden, or made by the system", entry.name)
        elif (broken := entry.is_symlink() and not Path(entry).exists()) and len(parts) < 2:
            if not skip_broken:
                raise InputError(
                    f"{printable(entry.path)} is {BROKEN_LINK}. Mend it, or set skip_unreadable=true."
                )
            skip(BROKEN_LINK, entry.name)
        elif not broken and entry.is_dir():
            yield from walk(Path(entry), skipped, skip_broken, (*parts, entry.name), (*above, real))
        elif is_picture(entry.path):
            yield (*parts, entry.name)
        else:
            skip(NO_IMAGE, entry.name)
