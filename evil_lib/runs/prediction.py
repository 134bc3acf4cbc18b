"""A trained network's answers for new images, which are prepared as the training images were."""

import copy
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL.Image import Image

from data_prep import depth
from data_prep.arrays import as_images, fewer_channels
from data_prep.benchmark import Benchmark, Split
from data_prep.decode import ImageNotes, Reading, UnreadableImageError, in_threads, upright
from data_prep.depth import evident_scale
from data_prep.findings import Skipped
from data_prep.image_files import ImageFiles, Images, read
from data_prep.photos.listing import BROKEN_LINK, MEMORY, walk
from data_prep.support.errors import InputError, file_errors, first_few, printable
from data_prep.support.files import user_path
from evil_lib.networks.network import Network
from evil_lib.training.evaluation import logits_of
from evil_lib.training.options import MachineOptions

MOST_BYTES = 500_000_000  # of decoded files that are held; more are checked first, and decoded again


def on_device(model: Network, device: str = "auto") -> Network:
    """A run's own model stays on the CPU."""
    chosen = MachineOptions(device=device).torch_device()
    return model if chosen == next(model.parameters()).device else copy.deepcopy(model).to(chosen)


def predict(model: Network, data: Mapping[str, Any], given: Any, skip_unreadable: bool) -> pd.DataFrame:
    """`data` is that of the run's record."""
    classes = data["classes"]
    split, paths = _prepared(given, model.image_shape, data, skip_unreadable)
    if not len(split):
        raise InputError("There are no images to predict.")
    logits = logits_of(model, split)
    answers = {"prediction": [classes[index] for index in logits.argmax(1).tolist()]}
    chances = pd.DataFrame(logits.softmax(1).numpy(), columns=[f"probability_{name}" for name in classes])
    return pd.concat([pd.DataFrame({"path": paths} | answers if paths else answers), chances], axis=1)


def _prepared(
    given: Any, shape: tuple[int, ...], data: Mapping[str, Any], skip_unreadable: bool
) -> tuple[Split, list[str]]:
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
    reading = Reading.of(data)
    if _are_paths(given):
        files = [file for each in given for file in _files(each, skip_unreadable)]
        images, paths = _from_files(files, shape, reading, skip_unreadable)
    else:
        if reading.edition == 1 and data["source"] != MEMORY and isinstance(given, list | tuple):
            given = [
                upright(each) if isinstance(each, Image) else each for each in given
            ]  # as its files were
        images = as_images(given, shape, reading)
    unknown = torch.zeros(len(images), dtype=torch.long)
    return Split(images, unknown, unknown, unknown, torch.arange(len(images))), paths


def _are_paths(given: Any) -> bool:
    listed = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1)
    return listed and len(given) > 0 and all(isinstance(each, str | os.PathLike) for each in given)


def _files(name: str | os.PathLike[str], skip_unreadable: bool) -> list[str]:
    """Links to nothing are among them, to be reported with the other files that cannot be read."""
    path, skipped = user_path(name), list[Skipped]()
    with file_errors():
        (path.lstat if skip_unreadable else path.stat)()
        files = (
            [str(Path(path, *parts)) for parts in walk(path, skipped, True)] if path.is_dir() else [str(path)]
        )
    files += [str(path / entry.item) for entry in skipped if entry.reason == BROKEN_LINK]
    if not files:
        raise InputError(f"There are no images in {printable(path)}, or in any folder under it.")
    return files


def _from_files(
    paths: list[str], shape: tuple[int, ...], reading: Reading, skip_unreadable: bool
) -> tuple[Images, list[str]]:
    files = ImageFiles(Path(), np.array(paths, dtype=object), shape[-1], reading=reading)
    held, verdicts = files.shape.numel() <= MOST_BYTES, list[ImageNotes]()

    def attempt(path: str) -> np.ndarray | str | None:
        try:
            pixels, verdict = files.open(path)
        except UnreadableImageError as error:
            return f"{printable(path)}: {error}"
        verdicts.append(verdict)
        return pixels if held else None

    found = in_threads(attempt, paths)
    if reading.scale is None and (deep := [verdict.levels for verdict in verdicts if verdict.levels]):
        scale = evident_scale(depth.joined(deep))  # the run was trained on eight bits
        return _from_files(paths, shape, reading._replace(scale=scale), skip_unreadable)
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
        chunks = (fewer_channels(read(chunk).numpy(), shape[0]) for chunk in images.split(1024))
        images = torch.from_numpy(np.concatenate(list(chunks)))
    return images, [printable(path) for path in files.paths]
