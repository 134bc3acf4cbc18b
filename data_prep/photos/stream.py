"""Images that are too many for memory, and stay in their files."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from data_prep.findings import Verdict
from data_prep.photos import decode as decoding
from data_prep.photos.decode import FIRST, Reading, UnreadableImageError, in_threads
from data_prep.photos.names import printable
from data_prep.support.errors import InputError


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Is indexed like a uint8 tensor of shape (n, 3, size, size), and decodes only when it is `read`."""

    root: Path
    paths: np.ndarray  # of str
    size: int
    borders: Mapping[str, int] = field(default_factory=dict)  # by path: pixels cut from each side
    lenient: bool = False  # whether a truncated file is decoded as far as it goes
    reading: Reading = FIRST

    @property
    def shape(self) -> torch.Size:
        return torch.Size((len(self.paths), 3, self.size, self.size))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Tensor | slice) -> "ImageFiles":
        chosen = self.paths[rows.cpu().numpy() if isinstance(rows, Tensor) else rows]
        return replace(self, paths=chosen)

    def split(self, count: int) -> list["ImageFiles"]:
        return [self[start : start + count] for start in range(0, len(self), count)]

    def open(self, path: str) -> tuple[np.ndarray, Verdict]:
        return decoding.decode(
            self.root / path, self.size, self.borders.get(path, 0), self.lenient, self.reading
        )

    def decode(self, path: str) -> np.ndarray:
        try:
            return self.open(path)[0]
        except UnreadableImageError as error:
            raise InputError(
                f"{printable(self.root / path)} can no longer be read: {error}. Restore it and go on."
            ) from error


Images = Tensor | ImageFiles


def read(images: Images) -> Tensor:
    """The pixels, wherever they are kept."""
    if isinstance(images, Tensor):
        return images
    if not len(images):
        return torch.empty(images.shape, dtype=torch.uint8)
    return torch.from_numpy(np.ascontiguousarray(in_threads(images.decode, list(images.paths))))
