"""Small pictures made from files: made once, kept in shards, and made again if a file changes."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from data_prep.objects.stamps import FORMAT, file_stamp, stamp
from data_prep.photos.decode import UnreadableImageError, in_threads
from data_prep.photos.scan import Verdict, digest_of
from data_prep.support.files import cache_folder, write_atomically
from data_prep.support.progress import track

SHARD = 512
Detail = TypeVar("Detail")


def make_pictures(
    label: str,
    make: Callable[[Path, Detail], tuple[np.ndarray, Verdict]],
    jobs: Sequence[tuple[Path, Detail]],
    shape: tuple[int, int, int],
    settings: object = None,
) -> tuple[Tensor, list[Verdict]]:
    """`make(path, detail)` for each job. `settings` is whatever else its outcome depends on."""
    pixels = np.zeros((len(jobs), *shape), np.uint8)

    def judge(row: int) -> Verdict:
        try:
            pixels[row], verdict = make(*jobs[row])
        except UnreadableImageError as error:
            return Verdict(problem=str(error))
        return verdict

    shards = {}
    for start in range(0, len(jobs), SHARD):
        rows = slice(start, min(start + SHARD, len(jobs)))
        name = stamp(label, shape, settings, [(file_stamp(path), detail) for path, detail in jobs[rows]])
        shards[cache_folder() / "objects" / f"{name}.safetensors"] = rows
    paths, verdicts = list(shards), []
    for number in track(label, 0, len(paths), "shard", quiet=sum(not path.exists() for path in paths) < 4):
        path, rows = paths[number], shards[paths[number]]
        if stored := _read(path):
            pixels[rows], found = stored
        else:
            found = in_threads(judge, range(rows.start, rows.stop))
            _write(path, pixels[rows], found)
        verdicts += found
    return torch.from_numpy(pixels), verdicts


def _write(path: Path, pixels: np.ndarray, verdicts: Sequence[Verdict]) -> None:
    notes = {"format": str(FORMAT), "digest": digest_of(pixels.tobytes()), "verdicts": json.dumps(verdicts)}
    write_atomically(path, save({"pixels": pixels}, notes))


def _read(path: Path) -> tuple[np.ndarray, list[Verdict]] | None:
    damage = (OSError, SafetensorError, ValueError, KeyError, TypeError)
    with suppress(*damage), safe_open(path, framework="numpy") as file:
        pixels, notes = file.get_tensor("pixels"), file.metadata()
        if notes["digest"] == digest_of(pixels.tobytes()):
            return pixels, [Verdict(*entry) for entry in json.loads(notes["verdicts"])]
    return None
