"""Fetching archives and unpacking them, so that a folder is either whole or absent."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO

from filelock import FileLock

from data_prep.download import download
from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import make_folder

BLOCK = 2**20
DAMAGE = (ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error, gzip.BadGzipFile)


def fetch_unpacked(urls: Sequence[str], target: Path, advice: str) -> None:
    """Unpack all the archives into `target`. Those that arrived are kept until it is whole."""
    make_folder(target.parent)
    work = target.with_name(f".{target.name}.partial")
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.is_dir():  # another process got there first
            return
        archives = {url: work / f"{target.name}-{number}.archive" for number, url in enumerate(urls, 1)}
        for url, archive in archives.items():
            if not archive.exists():
                download([url], archive, _check_is_archive, advice)
        unpacked = work / "unpacked"
        shutil.rmtree(unpacked, ignore_errors=True)
        try:
            for url, archive in archives.items():
                _unpack(url, archive, unpacked, advice)
            # Some archives hold the set's folder, and others its contents.
            (unpacked / target.name if (unpacked / target.name).is_dir() else unpacked).rename(target)
        finally:
            shutil.rmtree(unpacked, ignore_errors=True)
        shutil.rmtree(work, ignore_errors=True)


def _check_is_archive(path: Path) -> None:
    with suppress(*DAMAGE):
        if tarfile.is_tarfile(path) or zipfile.is_zipfile(path):
            return
    raise ValueError("what came is not a zip or tar archive")


def _unpack(url: str, archive: Path, folder: Path, advice: str) -> None:
    with file_errors(f"unpack into {folder}", "Make room, or set EVIL_CACHE to another place."):
        folder.mkdir(exist_ok=True)
        try:
            (_unpack_tar if tarfile.is_tarfile(archive) else _unpack_zip)(archive, folder)
        except DAMAGE as error:
            archive.unlink()  # so that the next try fetches it again
            raise InputError(f"The archive from {url} is unusable: {error}. Try again. {advice}") from error


def _unpack_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as members:
        members.extractall(folder)  # which keeps every file inside it


def _unpack_tar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as members:
        for member in members:
            if member.isfile() and (content := members.extractfile(member)):
                _write(content, folder, member.name)
            elif not member.isdir():
                raise ValueError(f"{member.name!r} is not a plain file")
        # tarfile takes a cut or a bad header for the end, where a whole archive has zeros left. Reading
        # them also makes gzip compare its checksum.
        ending = [any(block) for block in iter(lambda: members.fileobj.read(BLOCK), b"")]
        if not ending or any(ending):
            raise ValueError("it is cut short or damaged")


def _write(content: IO[bytes], folder: Path, name: str) -> None:
    as_read_anywhere = PureWindowsPath(name)  # knows both slashes, and drives
    if as_read_anywhere.anchor or ".." in as_read_anywhere.parts:
        raise ValueError(f"{name!r} would lie outside its folder")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with content, (folder / name).open("wb") as file:
        shutil.copyfileobj(content, file, BLOCK)
