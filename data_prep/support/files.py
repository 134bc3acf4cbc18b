"""Where files are looked for, and how they are written."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from data_prep.support.errors import InputError, file_errors


def user_path(text: str | os.PathLike[str]) -> Path:
    """With `~` expanded. As in a shell, an unknown `~name` stays as it is, where pathlib would raise."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


@file_errors()
def data_folder() -> Path | None:
    """`EVIL_DATA`: the user's sources. Never written to."""
    if not (setting := os.environ.get("EVIL_DATA")):
        return None
    folder = user_path(setting)
    if not folder.is_dir():
        raise InputError(f"EVIL_DATA is {setting!r}, which is not a folder. Correct it or unset it.")
    return folder


def cache_folder() -> Path:
    """`EVIL_CACHE`: downloads and finished runs. Safe to delete."""
    return user_path(os.environ.get("EVIL_CACHE") or user_cache_path("evil-sfp"))


def make_folder(folder: Path) -> None:
    with file_errors(f"make the folder {folder}", "Choose another place."):
        folder.mkdir(parents=True, exist_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, never a part."""
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with file_errors(f"write {path}"):
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):  # a read-only disk refuses even that
            partial.unlink()
