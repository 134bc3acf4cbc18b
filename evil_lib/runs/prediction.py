"""A trained network's answers for new images, which are prepared as the training images were."""

import copy
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image
from torch import Tensor

from data_prep.benchmark import Benchmark, Split
from data_prep.findings import first_few
from data_prep.photos.decode import UnreadableImageError, in_threads
from data_prep.photos.folder import walk
from data_prep.photos.names import printable
from data_prep.photos.pixels import as_images
from data_prep.photos.stream import ImageFiles, Images, read
from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import user_path
from evil_lib.networks.network import Network
from evil_lib.training.evaluation import logits_of
from evil_lib.training.options import MachineOptions

MOST_BYTES = 500_000_000  # of decoded files that are held; more are checked first, and decoded again
GREY = torch.tensor([0.299, 0.587, 0.114])  # Pillow's shares of red, green and blue


def on_device(model: Network, device: str = "auto") -> Network:
    """A run's own model stays on the CPU."""
    chosen = MachineOptions(device=device).torch_device()
    return model if chosen == next(model.parameters()).device else copy.deepcopy(model).to(chosen)


def predict(model: Network, classes: Sequence[str], given: Any, skip_unreadable: bool) -> pd.DataFrame:
    split, paths = _prepared(given, model.image_shape, skip_unreadable)
    if not len(split):
        raise InputError("There are no images to predict.")
    logits = logits_of(model, split)
    answers = {"prediction": [classes[index] for index in logits.argmax(1).tolist()]}
    chances = pd.DataFrame(logits.softmax(1).numpy(), columns=[f"probability_{name}" for name in classes])
    return pd.concat([pd.DataFrame({"path": paths} | answers if paths else answers), chances], axis=1)


def _prepared(given: Any, shape: tuple[int, ...], skip_unreadable: bool) -> tuple[Split, list[str]]:
    if isinstance(given, Benchmark):
        raise InputError("Name the split to predict, as in run.predict(data.test).")
    if isinstance(given, Split):
        if (theirs := tuple(given.images.shape[1:])) != shape:
            raise InputError(
                f"The run takes images of shape {shape}, but the split's have {theirs}. "
                "Load the data with the options in run.config."
            )
        return given, []
    if isinstance(given, str | os.PathLike | Image):
        given = [given]
    elif isinstance(given, Iterator | pd.Series):  # such as Path.glob's, or a table's column
        given = list(given)
    paths: list[str] = []
    if _are_paths(given):
        images, paths = _from_files([file for each in given for file in _files(each)], shape, skip_unreadable)
    else:
        images = as_images(given, shape)
    unknown = torch.zeros(len(images), dtype=torch.long)
    return Split(images, unknown, unknown, unknown, torch.arange(len(images))), paths


def _are_paths(given: Any) -> bool:
    listed = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1)
    return listed and len(given) > 0 and all(isinstance(each, str | os.PathLike) for each in given)


def _files(name: str | os.PathLike[str]) -> list[str]:
    with file_errors():
        (path := user_path(name)).stat()
        files = [str(Path(path, *parts)) for parts in walk(path, [])] if path.is_dir() else [str(path)]
    if not files:
        raise InputError(f"There are no images in {printable(path)}, or in any folder under it.")
    return files


def _from_files(paths: list[str], shape: tuple[int, ...], skip_unreadable: bool) -> tuple[Images, list[str]]:
    files = ImageFiles(Path(), np.array(paths, dtype=object), shape[-1])
    held = files.shape.numel() <= MOST_BYTES

    def attempt(path: str) -> np.ndarray | str | None:
        try:
            pixels, _ = files.open(path)
        except UnreadableImageError as error:
            return f"{printable(path)}: {error}"
        return pixels if held else None

    found = in_threads(attempt, paths)
    if problems := [each for each in found if isinstance(each, str)]:
        listing = "\n  ".join(
            [f"Cannot read {len(problems):,} of {len(paths):,} files:", *first_few(problems)]
        )
        if len(problems) == len(paths):
            raise InputError(listing)
        if not skip_unreadable:
            raise InputError(
                f"{listing}\nMend them, or leave them out with skip_unreadable (--skip-unreadable)."
            )
        warnings.warn(f"{listing}\nThey are left out.", stacklevel=5)
    files = files[torch.tensor([not isinstance(each, str) for each in found])]
    decoded = [each for each in found if isinstance(each, np.ndarray)]
    images: Images = torch.from_numpy(np.ascontiguousarray(decoded)) if held else files
    if shape[0] < 3:
        images = torch.cat([_fewer_channels(read(chunk), shape[0]) for chunk in images.split(1024)])
    return images, [printable(path) for path in files.paths]


def _fewer_channels(images: Tensor, channels: int) -> Tensor:
    """Rotated MNIST is grey, and Colored MNIST has only red and green."""
    return images[:, :2] if channels == 2 else (images * GREY[:, None, None]).sum(1, True).round().byte()
