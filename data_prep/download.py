"""Downloading files and archives, so that what is in the cache is either whole or absent."""

import gzip
import hashlib
import shutil
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock

from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import make_folder
from data_prep.support.progress import track

TIMEOUT_SECONDS = 30
PAUSES = (0.2, 1.0)  # seconds before each retry; an attempt that gets further starts the count again
BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
MEGABYTE = 10**6
QUIET_BELOW = 20 * MEGABYTE
DAMAGE = (ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error, gzip.BadGzipFile)
Check = Callable[[Path], object]  # raises ValueError on bad content


class _PassingError(Exception):
    """A failure that another attempt may not meet."""


def download(urls: Sequence[str], target: Path, check: Check, advice: str) -> None:
    """Write `target` only once `check` has passed.

    `check` gets a hidden `.partial` file beside `target`. A later call goes on from an unfinished one.
    """
    make_folder(target.parent)
    lock = target.with_name(f".{target.name}.lock")
    with file_errors(f"write {target}"), FileLock(lock):  # the workers of a sweep all want the same file
        try:
            with suppress(OSError, ValueError):
                if target.is_file():
                    check(target)
                    return
            _from_first_mirror(urls, target, check, advice)
        finally:
            with suppress(OSError):  # while it is held: afterwards it would be the next holder's
                lock.unlink()


def _from_first_mirror(urls: Sequence[str], target: Path, check: Check, advice: str) -> None:
    # Each has its own partial file, since two mirrors' copies may differ in their bytes.
    marks = {url: hashlib.sha256(ascii(url).encode()).hexdigest()[:8] for url in urls}
    partials = {url: target.with_name(f".{target.name}.{mark}.partial") for url, mark in marks.items()}
    failures = []
    for url, partial in partials.items():
        try:
            _fetch_and_check(url, partial, check)
        except (_PassingError, ValueError) as error:
            failures.append(f"{url}: {error}")
        else:
            partial.replace(target)
            for other in partials.values():
                other.unlink(missing_ok=True)
            return
    raise InputError("\n  ".join([f"Could not download {target.name}:", *failures]) + f"\n{advice}")


def _fetch_and_check(url: str, partial: Path, check: Check, second_chance: bool = True) -> None:
    joined = _fetch_with_retries(url, partial)
    try:
        check(partial)
    except ValueError:
        partial.unlink()
        if not (joined and second_chance):  # the file may have changed at the server between two parts
            raise
        _fetch_and_check(url, partial, check, second_chance=False)


def _fetch_with_retries(url: str, partial: Path) -> bool:
    """Fetches the file, and returns whether it was joined from parts."""
    failures, furthest = 0, _size(partial)
    while True:
        try:
            return _fetch(url, partial, _size(partial), last_try=failures == len(PAUSES))
        except _PassingError:
            if _size(partial) > furthest:
                failures, furthest = 0, _size(partial)
            if failures == len(PAUSES):
                raise
            time.sleep(PAUSES[failures])
            failures += 1


def _fetch(url: str, partial: Path, start: int, last_try: bool) -> bool:
    request = Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        response = urlopen(request, timeout=TIMEOUT_SECONDS)
    except HTTPError as error:
        error.close()
        if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return True  # nothing is left to send; the check says whether all is here
        passing = error.code >= 500 or error.code in BUSY
        if start and (last_try or not passing):  # it may be the range that is refused, and not the file
            return _fetch(url, partial, 0, last_try)
        raise (_PassingError if passing else ValueError)(str(error)) from error
    except (OSError, HTTPException) as error:
        raise _PassingError(f"no answer ({getattr(error, 'reason', error)})") from error
    with response:
        joined = response.status == HTTPStatus.PARTIAL_CONTENT
        try:
            _receive(response, partial, start if joined else 0, f"Downloading {url.rpartition('/')[2]}")
        except _PassingError:
            if not joined and response.headers.get("Accept-Ranges") != "bytes":
                partial.unlink()
            raise
        return joined


def _receive(response: HTTPResponse, partial: Path, start: int, label: str) -> None:
    def read() -> bytes:
        try:
            return response.read(MEGABYTE)
        except (OSError, HTTPException) as error:  # told from the disk's errors, which are OSErrors as well
            raise _PassingError(f"the connection was cut ({error})") from error

    if start and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
        partial.unlink()
        raise _PassingError("the server sent another part than was asked for")
    total = start + int(response.headers.get("Content-Length", 0))
    with partial.open("ab" if start else "wb") as file:
        for _ in track(label, start // MEGABYTE, total // MEGABYTE, "MB", quiet=total < QUIET_BELOW):
            if not file.write(read()):
                break
        file.writelines(iter(read, b""))
    if _size(partial) < total:
        raise _PassingError(f"the connection was cut after {_size(partial):,} of {total:,} bytes")


def _size(partial: Path) -> int:
    return partial.stat().st_size if partial.exists() else 0


def fetch_unpacked(urls: Sequence[str], target: Path, advice: str) -> None:
    """Unpack all the archives into `target`. Those that arrived are kept until it is whole."""
    if not hasattr(tarfile, "data_filter"):
        raise InputError(f"Unpacking a download safely needs Python 3.11.4 or later. {advice}")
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
            if tarfile.is_tarfile(archive):
                _unpack_tar(archive, folder)
            else:
                with zipfile.ZipFile(archive) as members:
                    members.extractall(folder)  # which keeps every file inside it
        except DAMAGE as error:
            archive.unlink()  # so that the next try fetches it again
            raise InputError(f"The archive from {url} is unusable: {error}. Try again. {advice}") from error


def _unpack_tar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as members:
        members.extractall(folder, filter=_plain_member)
        # tarfile takes a cut or a bad header for the end, where a whole archive has zeros left. Reading
        # them also makes gzip compare its checksum.
        ending = [any(block) for block in iter(lambda: members.fileobj.read(MEGABYTE), b"")]
        if not ending or any(ending):
            raise ValueError("it is cut short or damaged")


def _plain_member(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """Refuses links, which no dataset needs. tarfile's own filter refuses paths outside the folder."""
    if not (member.isfile() or member.isdir()):
        raise ValueError(f"{member.name!r} is not a plain file")
    return tarfile.data_filter(member, folder)
