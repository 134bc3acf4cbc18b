"""The object benchmarks' cache, whose entries are made again when their sources or this code change."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from data_prep.findings import Verdict
from data_prep.photos.shards import DECODER, Shards, file_status, stamp
from data_prep.support.files import cache_folder

CODE = stamp([path.read_bytes() for path in sorted(Path(__file__).parent.rglob("[a-z]*.py"))])


def cache_entry(pattern: str, *values: object) -> Path:
    """`pattern` has `{}` for the part of the name that depends on `values`."""
    return cache_folder() / "objects" / pattern.format(stamp(DECODER, CODE, values))


def make_pictures(
    label: str,
    make: Callable[..., tuple[np.ndarray, Verdict]],
    jobs: Sequence[tuple[Any, ...]],
    shape: tuple[int, int, int],
) -> tuple[Tensor, list[Verdict]]:
    """`make(*job)` for each job. A job starts with the path of its file."""

    def path_of(part: Sequence[tuple[Any, ...]]) -> Path:
        sources = [(path.absolute(), file_status(path), rest) for path, *rest in part]
        return cache_entry("{}.safetensors", label, sources)

    shards = Shards(label, lambda job: make(*job), jobs, shape, path_of)
    return shards.pixels(torch.arange(len(jobs))), shards.verdicts
