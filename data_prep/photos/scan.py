"""Decoding every file once, to find the unreadable ones and the duplicates.

The outcome is cached in shards, each named by its files' paths, sizes and times. So an interrupted scan goes
on where it stopped, an edited folder is decoded again, and memory holds one shard at a time.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from data_prep.photos import decode
from data_prep.photos.stream import ImageFiles, Images
from data_prep.support.files import cache_folder, write_atomically
from data_prep.support.progress import track

FORMAT = 1
SHARD = 512
# Another decoder may give other pixels.
DECODER = hashlib.sha256(Path(decode.__file__).read_bytes() + PIL.__version__.encode()).hexdigest()


class Verdict(NamedTuple):
    digest: str = ""  # of the file's decoded pixels
    mode: str = ""
    problem: str = ""  # why the file cannot be used, if it cannot


def digest_of(pixels: bytes | memoryview) -> str:
    return hashlib.sha256(pixels).hexdigest()[:32]


def conversions(verdicts: Iterable[Verdict]) -> Counter[str]:
    """How many files had each mode other than RGB."""
    return Counter(verdict.mode for verdict in verdicts if verdict.mode not in ("", "RGB"))


class Scan:
    def __init__(self, files: ImageFiles, resident: bool, owner: Path) -> None:
        """`resident` keeps the pixels as well. `owner` is the folder or table that lists the files."""
        self.files, self.resident = files, resident
        folder = cache_folder() / "images" / _hash(str(owner.resolve()), files.size, resident)
        self.shards = [(shard, folder / f"{_stamp(shard)}.safetensors") for shard in files.split(SHARD)]
        missing = [(shard, path) for shard, path in self.shards if _stored(path) is None]
        for number in track("Decoding images", 0, len(missing), unit="shard", quiet=len(missing) < 3):
            self._decode(*missing[number])
        self.verdicts = [
            verdict
            for shard, path in self.shards
            for verdict in _stored(path) or self._decode(shard, path)[0]
        ]
        for stale in set(folder.glob("*.safetensors")) - {path for _, path in self.shards}:
            with suppress(OSError):
                stale.unlink()

    def images(self, rows: Tensor) -> Images:
        if not self.resident:
            return self.files[rows]
        images = torch.empty(self.files[rows].shape, dtype=torch.uint8)
        for number in (rows // SHARD).unique().tolist():
            inside = rows // SHARD == number
            images[inside] = torch.from_numpy(self._pixels(*self.shards[number]))[rows[inside] % SHARD]
        return images

    def _pixels(self, shard: ImageFiles, path: Path) -> np.ndarray:
        with suppress(OSError, SafetensorError), safe_open(path, framework="numpy") as file:
            pixels = file.get_tensor("pixels")
            expected = zip(json.loads(file.metadata()["verdicts"]), pixels, strict=True)
            if all(problem or digest == digest_of(image.data) for (digest, _, problem), image in expected):
                return pixels
        return self._decode(shard, path)[1]

    def _decode(self, shard: ImageFiles, path: Path) -> tuple[list[Verdict], np.ndarray]:
        pixels = np.zeros(shard.shape, np.uint8)

        def judge(row: int) -> Verdict:
            try:
                pixels[row], mode = shard.open(shard.paths[row])
            except decode.UnreadableImageError as error:
                return Verdict(problem=str(error))
            return Verdict(digest_of(pixels[row].data), mode)

        verdicts = decode.in_threads(judge, range(len(shard)))
        kept = pixels if self.resident else pixels[:0]
        write_atomically(
            path, save({"pixels": kept}, {"format": str(FORMAT), "verdicts": json.dumps(verdicts)})
        )
        return verdicts, pixels


def _stored(path: Path) -> list[Verdict] | None:
    try:
        with safe_open(path, framework="numpy") as file:
            return [Verdict(*entry) for entry in json.loads(file.metadata()["verdicts"])]
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        return None


def _stamp(shard: ImageFiles) -> str:
    def status(path: str) -> Sequence[int]:
        try:
            found = (shard.root / path).stat()
        except OSError:
            return ()
        # The time of change shows an edit even if the file's own time was put back.
        return found.st_size, found.st_mtime_ns, found.st_ctime_ns

    return _hash(FORMAT, DECODER, [(path, status(path), shard.borders.get(path)) for path in shard.paths])


def _hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]
