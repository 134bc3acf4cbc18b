"""Downloading a file of any size from the first mirror that has it intact."""

import hashlib
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from filelock import FileLock

from data_prep.support.errors import InputError
from data_prep.support.files import make_folder
from data_prep.support.progress import track

TIMEOUT_SECONDS = 30
PAUSES = (0.2, 1.0)  # seconds before each retry; an attempt that gets further starts the count again
BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
MEGABYTE = 10**6
QUIET_BELOW = 20 * MEGABYTE


class _PassingError(Exception):
    """A failure that another attempt may not meet."""


def download(urls: Sequence[str], target: Path, check: Callable[[Path], object], advice: str) -> None:
    """Write `target` only once `check`, which raises `ValueError` on bad content, has passed.

    `check` gets a hidden `.partial` file beside `target`. A later call goes on from an unfinished one.
    """
    make_folder(target.parent)
    lock = target.with_name(f".{target.name}.lock")
    try:
        with FileLock(lock):  # the workers of a sweep all want the same file
            try:
                if not _passes(target, check):
                    _from_first_mirror(urls, target, check, advice)
            finally:
                with suppress(OSError):  # while it is held: afterwards it would be the next holder's
                    lock.unlink()
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error


def _passes(target: Path, check: Callable[[Path], object]) -> bool:
    with suppress(OSError, ValueError):
        if target.is_file():
            check(target)
            return True
    return False


def _from_first_mirror(
    urls: Sequence[str], target: Path, check: Callable[[Path], object], advice: str
) -> None:
    """Only under the lock, since its last holder may have made or removed the partial files."""
    transfers = [_Transfer(url, target) for url in urls]
    failures = []
    for transfer in transfers:
        try:
            transfer.finish(check).replace(target)
        except (_PassingError, ValueError) as error:
            failures.append(f"{transfer.url}: {error}")
        else:
            for other in transfers:
                other.discard()
            return
    raise InputError("\n  ".join([f"Could not download {target.name}:", *failures]) + f"\n{advice}")


class _Transfer:
    """One URL into its own partial file, since two mirrors' copies may differ in their bytes."""

    def __init__(self, url: str, target: Path) -> None:
        self.url = url
        mirror = hashlib.sha256(ascii(url).encode()).hexdigest()[:8]
        self.partial = target.with_name(f".{target.name}.{mirror}.partial")
        self.resumable = self.size > 0
        self.resumed = False

    @property
    def size(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def discard(self) -> None:
        self.partial.unlink(missing_ok=True)

    def finish(self, check: Callable[[Path], object]) -> Path:
        # The file may have changed at the server between two parts, so a joined one gets a second chance.
        for last_chance in (False, True):
            self._fetch_with_retries()
            try:
                check(self.partial)
            except ValueError:
                self.discard()
                if last_chance or not self.resumed:
                    raise
            else:
                break
        return self.partial

    def _fetch_with_retries(self) -> None:
        failures, furthest = 0, self.size
        while True:
            try:
                return self._fetch()
            except _PassingError:
                if not self.resumable:
                    self.discard()
                if self.size > furthest:
                    failures, furthest = 0, self.size
                if failures == len(PAUSES):
                    raise
                time.sleep(PAUSES[failures])
                failures += 1

    def _fetch(self) -> None:
        start = self.size
        request = Request(self.url, headers={"Range": f"bytes={start}-"} if start else {})
        try:
            response = urlopen(request, timeout=TIMEOUT_SECONDS)
        except HTTPError as error:
            error.close()
            if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                self.resumed = True  # nothing is left to send; the check says whether all is here
                return
            passing = error.code >= 500 or error.code in BUSY
            raise (_PassingError if passing else ValueError)(str(error)) from error
        except URLError as error:
            raise _PassingError(error.reason) from error
        except (OSError, HTTPException) as error:
            raise _PassingError(f"no answer ({error})") from error
        with response:
            self._receive(response, start)

    def _receive(self, response: HTTPResponse, start: int) -> None:
        headers = response.headers
        self.resumed = response.status == HTTPStatus.PARTIAL_CONTENT
        self.resumable = self.resumed or headers.get("Accept-Ranges") == "bytes"
        if not self.resumed:
            start = 0
        elif not headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            self.discard()
            raise _PassingError("the server sent another part than was asked for")
        total = start + int(headers.get("Content-Length", 0))
        body = _Body(response)
        with self.partial.open("ab" if start else "wb") as file:
            label = f"Downloading {self.url.rpartition('/')[2]}"
            for _ in track(label, start // MEGABYTE, total // MEGABYTE, "MB", quiet=total < QUIET_BELOW):
                if not file.write(body.read(MEGABYTE)):
                    break
            shutil.copyfileobj(body, file)
        if self.size < total:
            raise _PassingError(f"the connection was cut after {self.size:,} of {total:,} bytes")


class _Body:
    """Tells the network's errors from the disk's, which are `OSError`s as well."""

    def __init__(self, response: HTTPResponse) -> None:
        self.response = response

    def read(self, count: int = MEGABYTE) -> bytes:
        try:
            return self.response.read(count)
        except (OSError, HTTPException) as error:
            raise _PassingError(f"the connection was cut ({error})") from error
