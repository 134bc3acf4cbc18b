"""What a publisher released, where it is on this machine, and whether it is all there."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from data_prep.download import fetch_unpacked
from data_prep.photos.listing import PhotoOptions
from data_prep.photos.names import plain
from data_prep.support.errors import InputError
from data_prep.support.files import cache_folder, data_folder, user_path
from data_prep.support.options import Name, option


@dataclass(frozen=True)
class RootOptions(PhotoOptions):
    root: str | None = option(None, "The set's folder, if it is not under EVIL_DATA")


@dataclass(frozen=True)
class DownloadOptions(RootOptions):
    download: bool = option(False, "Fetch what is missing from its publisher, into the cache")


@dataclass(frozen=True)
class FixedSplitOptions(RootOptions):
    """For a set whose publisher says which images are the test."""

    test_domain: Name | None = option(None, "Not for this set, which has its own test images")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.test_domain is not None:
            raise InputError("This set has its own test images, so no domain is left out. Drop test_domain.")


@dataclass(frozen=True)
class FixedSplitDownloadOptions(FixedSplitOptions, DownloadOptions):
    """For such a set, if it can also be downloaded."""


@dataclass(frozen=True)
class Release:
    title: str
    folders: tuple[str, ...]  # the usual name first, then others that it goes by
    layout: str  # what the folder holds, in words
    page: str  # where a person gets it
    images: int
    classes: int
    archives: tuple[str, ...] = ()  # direct addresses, if the publisher has stable ones

    @property
    def advice(self) -> str:
        return f"The folder must hold {self.layout}. Get {self.title} from {self.page}"

    def locate(self, root: str | None = None, download: bool = False, near: Sequence[Path] = ()) -> Path:
        """Returns `root`, or else the set's folder in one of `near`, under EVIL_DATA or in the cache."""
        if root is not None:
            folder = user_path(root)
            if not root or not folder.is_dir():
                raise InputError(f"root is {root!r}, which is not a folder. {self.advice}")
            return folder
        places = [*near, *filter(None, [data_folder()])]
        for place in places:
            present = {plain(folder.name): folder for folder in sorted(place.glob("[!.]*/"))}
            for name in self.folders:
                for found in (place / name, present.get(plain(name))):  # as it is spelt, or nearly so
                    if found and os.path.isdir(found):  # noqa: PTH112 - pathlib raises if the place is closed
                        return found
        name = self.folders[0]
        usual = places[-1] / name if places else f"$EVIL_DATA/{name} (EVIL_DATA is unset)"
        where = f"Put it at {usual}" + ("" if near else ", or name its folder with root=DIR")
        fetched = downloads_folder() / name
        if download and self.archives and not fetched.is_dir():
            fetch_unpacked(self.archives, fetched, f"{where}. {self.advice}")
        if fetched.is_dir():
            return fetched
        fetch = ", or fetch it with download=true" if self.archives else ""
        raise InputError(f"{self.title} was not found. {where}{fetch}. {self.advice}")

    def require_folders(self, *folders: Path) -> None:
        """Refuses a missing folder once, so that each of its images need not be reported."""
        for folder in folders:
            if not folder.is_dir():
                raise InputError(f"There is no folder {folder}. {self.advice}")

    def check_counts(self, images: int, classes: int, hint: str = "") -> None:
        """Warns of other counts than the published ones. A subset is a fair thing to try a method on."""
        if (images, classes) != (self.images, self.classes):
            ours, theirs = f"{images:,} images in {classes:,} classes", f"{self.images:,} in {self.classes:,}"
            message = f"This copy of {self.title} has {ours}, where the published set has {theirs}. {hint}"
            warnings.warn(message.strip(), stacklevel=2)


def downloads_folder() -> Path:
    return cache_folder() / "published"


def read_columns(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """Returns these columns of a CSV as text, so that no name is taken for a number or a missing value."""
    table = pd.read_csv(
        path, usecols=lambda name: name in columns, dtype=object, na_filter=False, encoding="utf-8"
    )
    if missing := [name for name in columns if name not in table]:
        raise KeyError(missing[0])
    if table.empty:
        raise ValueError("it has no rows")
    return table
