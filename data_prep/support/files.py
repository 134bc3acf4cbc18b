"""Where files are looked for, and how they are written."""

import hashlib
import os
import stat
import uuid
from contextlib import suppress
from io import BufferedReader, BytesIO
from pathlib import Path
from tempfile import TemporaryFile

from platformdirs import user_cache_path

from data_prep.support.errors import InputError, file_errors


def user_path(text: str | os.PathLike[str]) -> Path:
    """Returns the path with `~` expanded. An unknown `~name` stays as it is, where pathlib would raise."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


@file_errors()
def data_folder() -> Path | None:
    """Returns the folder of the user's datasets, `EVIL_DATA`, if it is set. We never write to it."""
    if not (setting := os.environ.get("EVIL_DATA")):
        return None
    folder = user_path(setting)
    if not folder.is_dir():
        raise InputError(f"EVIL_DATA is {setting!r}, which is not a folder. Correct it or unset it.")
    return folder


def cache_folder() -> Path:
    """Returns the folder of downloads and finished runs, `EVIL_CACHE`, which is safe to delete."""
    return user_path(os.environ.get("EVIL_CACHE") or user_cache_path("evil-sfp"))


def make_folder(folder: Path) -> None:
    with file_errors(f"make the folder {folder}", "Choose another place."):
        folder.mkdir(parents=True, exist_ok=True)


def check_place(path: Path) -> None:
    """Refuses a place where no file can be written, so that this shows before the work. It makes nothing."""
    with file_errors(f"write {path}", "Choose another place."):
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(mode := path.stat().st_mode):
                raise IsADirectoryError("it is a folder")
            if not os.access(path, os.W_OK):
                raise PermissionError("it is read-only")
            if not stat.S_ISREG(mode):  # such as /dev/null
                return
        nearest = next(folder for folder in path.resolve().parents if folder.exists())
        TemporaryFile(dir=nearest).close()


def check_output(path: Path, overwrite: bool = False) -> None:
    """As `check_place`. It also refuses a file that `write_output` did not write, or one edited since."""
    check_place(path)
    with file_errors(f"read {path}"):
        if overwrite or not path.is_file() or not path.stat().st_size:  # `mktemp` leaves an empty one
            return
        with path.open("rb") as file:
            if not os.path.exists(_receipt(path, file)):  # noqa: PTH110 (pathlib's raises in a closed cache)
                raise InputError(
                    f"{path} is not known as an earlier, unedited output, and would be overwritten. "
                    "Move it, choose another place, or ask for that with --overwrite or overwrite=True."
                )


def write_output(path: Path, content: bytes, overwrite: bool = False) -> None:
    """Writes a file among the user's own, and remembers it, so that a later call may replace it."""
    with file_errors(f"read {path}"):
        unchanged = path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
    check_output(path, overwrite or unchanged)
    with suppress(InputError):  # without a receipt, the next call only has to ask
        write_atomically(_receipt(path, BytesIO(content)), b"")
    write_atomically(path, content)


def _receipt(path: Path, content: BufferedReader | BytesIO) -> Path:
    """The empty file in the cache which says that we wrote this content at this place."""
    digest = hashlib.file_digest(content, lambda: hashlib.sha256(os.fsencode(os.path.realpath(path))))
    return cache_folder() / "written" / digest.hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    """Writes a file so that readers see either the old content or all of the new.

    A file that is there keeps its mode, owner and links. Only writing into a file keeps its hard links, so
    a file that has some is not replaced in one step.
    """
    target = Path(os.path.realpath(path))
    make_folder(target.parent if os.path.islink(path) else path.parent)  # noqa: PTH114 (never raises)
    partial = target.with_name(f".{target.name[:50]}.{uuid.uuid4().hex}.partial")
    try:
        with file_errors(f"write {path}"):
            old = path.stat() if path.exists() or target.is_symlink() else None  # a loop of links raises
            if old and not stat.S_ISREG(old.st_mode):  # a device or a pipe
                path.write_bytes(content)
                return
            with partial.open("wb") as file:
                if old:  # before the content, which may be private
                    with suppress(OSError, AttributeError):  # not everyone may, and Windows cannot
                        os.chown(partial, -1, old.st_gid)
                        os.chown(partial, old.st_uid, -1)
                    with suppress(OSError):  # some disks have no modes
                        partial.chmod(stat.S_IMODE(old.st_mode))
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if old and old.st_nlink > 1:
                partial.unlink()  # it showed that the disk has room
                with target.open("r+b") as linked:
                    linked.write(content)
                    linked.truncate()
            else:
                partial.replace(target)
    finally:
        with suppress(OSError):  # a read-only disk refuses even that
            partial.unlink()
