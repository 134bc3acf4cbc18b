"""Decoding every file of a set once, to find the unreadable ones and the duplicates."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from data_prep.photos.depth import Scale
from data_prep.photos.shards import DECODER, Shards, digest_of, file_status, stamp
from data_prep.photos.stream import ImageFiles
from data_prep.support.files import cache_folder


class Scan(Shards):
    def __init__(self, files: ImageFiles, resident: bool, owner: Path) -> None:
        """`resident` keeps the pixels as well. `owner` is the folder or table that lists the files."""
        self.files, self.resident, self.owner = files, resident, owner
        kind = (files.size, files.lenient, files.reading, resident)
        folder = cache_folder() / "images" / stamp(str(owner.resolve()), *kind)

        def path_of(paths: Sequence[str]) -> Path:
            sources = [(path, file_status(files.root / path), files.borders.get(path)) for path in paths]
            return folder / f"{stamp(DECODER, sources)}.safetensors"

        super().__init__("Decoding images", files.open, list(files.paths), files.shape[1:], path_of)
        for stale in set(folder.glob("*.safetensors")) - {path for path, _ in self.shards}:
            with suppress(OSError):
                stale.unlink()

    def rescaled(self, scale: Scale) -> "Scan":
        files = replace(self.files, reading=self.files.reading._replace(scale=scale))
        return Scan(files, self.resident, self.owner)

    def _pack(self, pixels: np.ndarray, notes: dict[str, str]) -> bytes:
        return save({"pixels": pixels if self.resident else pixels[:0]}, notes)

    def _is_intact(self, pixels: np.ndarray, notes: dict[str, str]) -> bool:
        expected = zip(json.loads(notes["verdicts"]), pixels, strict=True)
        return all(digest in ("", digest_of(image.data)) for (digest, *_), image in expected)
