"""Decoding every file of a set once, to find the unreadable ones and the duplicates."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors.numpy import save
from torch import Tensor

from data_prep.findings import Verdict
from data_prep.photos.shards import DECODER, Shards, digest_of, file_status, stamp
from data_prep.photos.stream import ImageFiles
from data_prep.support.files import cache_folder


class Held:
    """Stands in for the `Scan` of images that are already in memory."""

    resident = True

    def __init__(self, pixels: Tensor) -> None:
        self.files = pixels
        self.verdicts = [Verdict(digest_of(image.data)) for image in pixels.numpy()]

    def pixels(self, rows: Tensor) -> Tensor:
        return self.files[rows]


class Scan(Shards):
    def __init__(self, files: ImageFiles, resident: bool, owner: Path) -> None:
        """`resident` keeps the pixels as well. `owner` is the folder or table that lists the files."""
        self.files, self.resident = files, resident
        folder = cache_folder() / "images" / stamp(str(owner.resolve()), files.size, files.lenient, resident)

        def path_of(paths: Sequence[str]) -> Path:
            sources = [(path, file_status(files.root / path), files.borders.get(path)) for path in paths]
            return folder / f"{stamp(DECODER, sources)}.safetensors"

        super().__init__("Decoding images", files.open, list(files.paths), files.shape[1:], path_of)
        for stale in set(folder.glob("*.safetensors")) - {path for path, _ in self.shards}:
            with suppress(OSError):
                stale.unlink()

    def _pack(self, pixels: np.ndarray, notes: dict[str, str]) -> bytes:
        return save({"pixels": pixels if self.resident else pixels[:0]}, notes)

    def _is_intact(self, pixels: np.ndarray, notes: dict[str, str]) -> bool:
        expected = zip(json.loads(notes["verdicts"]), pixels, strict=True)
        return all(digest in ("", digest_of(image.data)) for (digest, *_), image in expected)
