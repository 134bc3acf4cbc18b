"""Several seeds at once on one device, which a small network alone would leave mostly idle."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from data_prep.benchmark import Benchmark
from data_prep.support.errors import InputError
from evil_lib.devices import chunk_size
from evil_lib.runs import store
from evil_lib.runs.execution import execute
from evil_lib.runs.spec import RunSpec
from evil_lib.runs.train import cached_folder
from evil_lib.training.options import MachineOptions

MOST_AT_ONCE = 8


def train_together(data: Benchmark, specs: Sequence[RunSpec], out: Path | None) -> None:
    """Finish runs that differ in their seeds alone, with one copy of the images on the device.

    It only saves time. A run that is busy, fails or does not fit is left for `train`, which says why.
    """
    spec, shape = specs[0], data.train.images.shape
    device = MachineOptions.pick(spec.options).torch_device()
    images_a_step = spec.config.run.batch_size * len(spec.header["data"]["training_domains"])
    at_once = min(MOST_AT_ONCE, chunk_size(shape, device) // images_a_step)
    runs = [(each, out / each.name if out else cached_folder(each)) for each in specs]
    left = [run for run in runs if not (run[1] / store.RESULT).exists()]
    if min(at_once, len(left)) < 2:
        return
    for start in range(0, len(left), at_once):
        group = left[start : start + at_once]
        with suppress(InputError, torch.OutOfMemoryError), ExitStack() as locks:
            if isinstance(data.train.images, Tensor):
                data = replace(data, train=replace(data.train, images=data.train.images.to(device)))
            for _, folder in group:
                locks.enter_context(store.locked(folder, wait=False))
            if not any((folder / store.RESULT).exists() for _, folder in group):
                execute(data, group)
