"""Small pictures made from files, and kept in the cache in shards.

A shard is named by its files' paths, sizes and times. So interrupted work goes on where it stopped, an edited
file is read again, and memory holds one shard at a time.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import PIL
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from data_prep.findings import Verdict
from data_prep.photos import copies, decode, depth
from data_prep.support.files import write_atomically
from data_prep.support.progress import track

FORMAT = 1
SHARD = 512
DAMAGE = (OSError, SafetensorError, ValueError, KeyError, TypeError)
# Another decoder may give other pixels.
DECODER = hashlib.sha256(
    b"".join(Path(str(module.__file__)).read_bytes() for module in (decode, depth, copies))
    + f"{PIL.__version__} {FORMAT}".encode()
).hexdigest()


def digest_of(pixels: bytes | memoryview) -> str:
    return hashlib.sha256(pixels).hexdigest()[:32]


def stamp(*values: object) -> str:
    """A name for a cache entry that depends on `values`."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def file_status(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except OSError:
        return ()
    # The time of change shows an edit even if the file's own time was put back.
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


class Shards:
    def __init__(
        self,
        label: str,
        make: Callable[[Any], tuple[np.ndarray, Verdict]],
        jobs: Sequence[Any],
        shape: Sequence[int],
        path_of: Callable[[Sequence[Any]], Path],
    ) -> None:
        """`make` gives a job's picture, of that `shape`. `path_of` names the shard that holds some jobs."""
        self.make, self.shape = make, shape
        parts = (jobs[start : start + SHARD] for start in range(0, len(jobs), SHARD))
        self.shards = [(path_of(part), part) for part in parts]
        found = {path: _stored_verdicts(path) for path, _ in self.shards}
        missing = [(path, part) for path, part in self.shards if not found[path]]
        for number in track(label, 0, len(missing), unit="shard", quiet=len(missing) < 3):
            path, part = missing[number]
            found[path] = self._make(path, part)[1]
        self.verdicts = [verdict for path, _ in self.shards for verdict in found[path]]

    def pixels(self, rows: Tensor) -> Tensor:
        images = torch.empty((len(rows), *self.shape), dtype=torch.uint8)
        for number in (rows // SHARD).unique().tolist():
            inside = rows // SHARD == number
            images[inside] = torch.from_numpy(self._read(*self.shards[number]))[rows[inside] % SHARD]
        return images

    def _read(self, path: Path, jobs: Sequence[Any]) -> np.ndarray:
        with suppress(*DAMAGE), safe_open(path, framework="numpy") as file:
            if self._is_intact(pixels := file.get_tensor("pixels"), file.metadata()):
                return pixels
        return self._make(path, jobs)[0]

    def _make(self, path: Path, jobs: Sequence[Any]) -> tuple[np.ndarray, list[Verdict]]:
        pixels = np.zeros((len(jobs), *self.shape), np.uint8)

        def judge(row: int) -> Verdict:
            try:
                pixels[row], verdict = self.make(jobs[row])
            except decode.UnreadableImageError as error:
                return Verdict(problem=str(error))
            return verdict._replace(digest=verdict.digest or digest_of(pixels[row].data))

        verdicts = decode.in_threads(judge, range(len(jobs)))
        write_atomically(path, self._pack(pixels, {"format": str(FORMAT), "verdicts": json.dumps(verdicts)}))
        return pixels, verdicts

    def _pack(self, pixels: np.ndarray, notes: dict[str, str]) -> bytes:
        return save({"pixels": pixels}, notes | {"digest": digest_of(pixels.data)})

    def _is_intact(self, pixels: np.ndarray, notes: dict[str, str]) -> bool:
        return notes["digest"] == digest_of(pixels.data)


def _stored_verdicts(path: Path) -> list[Verdict]:
    with suppress(*DAMAGE), safe_open(path, framework="numpy") as file:
        return [Verdict(*entry) for entry in json.loads(file.metadata()["verdicts"])]
    return []
