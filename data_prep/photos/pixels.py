"""Images that are in memory, made into the pixels that their files would give."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from data_prep.findings import Verdict
from data_prep.photos import decode, depth
from data_prep.photos.decode import Reading, UnreadableImageError
from data_prep.photos.depth import DARKEST, OVERSHOOT, Levels, Scale
from data_prep.photos.shards import digest_of
from data_prep.support.errors import InputError

MOST_CHANNELS = 4
GREY = np.array([0.299, 0.587, 0.114], np.float32)  # Pillow's shares of red, green and blue


class Held:
    """Stands in for the `Scan` of images that are in memory."""

    resident = True

    def __init__(self, shape: Sequence[int], reading: Reading) -> None:
        self.shape, self.reading = shape, reading
        self.images: list[np.ndarray] = []
        self.verdicts: list[Verdict] = []
        self._deep: dict[int, Callable[[], Any]] = {}

    def add(self, image: Any, again: Callable[[], Any] | None = None) -> None:
        """A deep image waits for the scale of its set. With `again`, which fetches it, it is not held."""
        pixels, verdict = as_image(image, self.shape, self.reading)
        if verdict.levels:
            self._deep[len(self.images)] = again or (lambda: image)
        self.images.append(pixels)
        self.verdicts.append(verdict._replace(digest=digest_of(pixels.data)))

    def rescaled(self, scale: Scale) -> "Held":
        for row, again in self._deep.items():
            if depth.fitted_scale(Levels(*self.verdicts[row].levels)) != scale:
                pixels = self.images[row] = as_image(again(), self.shape, Reading(2, scale))[0]
                self.verdicts[row] = self.verdicts[row]._replace(digest=digest_of(pixels.data))
        return self

    def pixels(self, rows: Tensor) -> Tensor:
        chosen = np.array([self.images[row] for row in rows.tolist()], np.uint8)
        return torch.from_numpy(chosen.reshape(len(rows), *self.shape))


def as_images(images: Any, shape: Sequence[int], reading: Reading = decode.LATEST) -> Tensor:
    """A uint8 tensor of (n, *shape), from a NumPy or torch batch or from a list of arrays or Pillow images.

    Channels may come first or last, or be left out. `reading` is that of the run that will see them.

    >>> as_images(np.ones((5, 20, 30, 1)), (3, 16, 16)).unique(), as_images([], (3, 16, 16)).shape
    (tensor([255], dtype=torch.uint8), torch.Size([0, 3, 16, 16]))
    """
    images = images if isinstance(images, list | tuple) else as_batch(images)
    held = Held(shape, reading_for(images, reading._replace(scale=None)))
    for image in images:
        held.add(image)
    if deep := [verdict.levels for verdict in held.verdicts if verdict.levels]:
        levels, scale = depth.joined(deep), reading.scale
        # Eight bits stay what they are when divided by 255, as in `Split.inputs`, or when not divided.
        if levels.step == 1 / 255 or (scale == (0, 1) and (levels.high >= DARKEST or levels.normalised)):
            scale = None
        held.rescaled(scale or evident_scale(levels))
    return held.pixels(torch.arange(len(images)))


def reading_for(images: Any, reading: Reading) -> Reading:
    """The first edition had one scale for an array, and one for each image of a list."""
    if reading.edition == 1 and isinstance(images, np.ndarray) and images.dtype != object and images.size:
        return reading._replace(scale=(0, _white(images)))
    return reading


def evident_scale(levels: Levels) -> Scale:
    """For deep images where the training images give no scale."""
    if scale := depth.usual_scale(levels):
        return scale
    raise wrong_range(levels)


def wrong_range(levels: Levels) -> InputError:
    return InputError(
        f"These pixels run from {levels.low:.4g} to {levels.high:.4g}, and it is not clear what is white. "
        "If they are normalised, leave that step out: the network does it. Otherwise scale them to run "
        "from 0 to 1, or train on images of the same kind."
    )


def as_batch(images: Any) -> np.ndarray:
    batch = _as_array(images)
    if batch.dtype == object and batch.ndim == 1:  # as a column of a DataFrame is
        return batch
    if batch.ndim not in (3, 4) or (batch.ndim == 3 and (len(batch) == 3 or batch.shape[2] <= MOST_CHANNELS)):
        raise InputError(
            "Expected images of shape (n, channels, height, width) or (n, height, width, channels), but got "
            f"{batch.shape if batch.ndim else type(images).__name__}. Put a single image in a list."
        )
    return batch


def as_image(image: Any, shape: Sequence[int], reading: Reading) -> tuple[np.ndarray, Verdict]:
    """A path, a Pillow image or an array as uint8 of that (channels, height, width)."""
    rgb, verdict = as_rgb(image, reading)
    pixels, verdict = decode.squeezed(rgb, (shape[2], shape[1]), verdict, reading)
    return np.ascontiguousarray(fewer_channels(pixels, shape[0])), verdict


def as_rgb(image: Any, reading: Reading) -> tuple[Image.Image, Verdict]:
    is_path = isinstance(image, str | os.PathLike)
    try:
        if is_path:
            rgb, verdict = decode.open_rgb(os.fspath(image), reading=reading)
            return rgb, Verdict(levels=verdict.levels)
        if isinstance(image, Image.Image):
            rgb, levels = decode.pillow_rgb(image, reading)
            return rgb, Verdict(levels=levels)
        values = channels_last(image)
        if reading.edition > 1:
            values = _without_fourth_band(values)
        elif values.dtype != np.uint8:
            values = depth.eight_bits(values, reading.scale or (0, _white(values)))
        rgb, levels = decode.array_rgb(values, reading.scale)
        return rgb, Verdict(levels=levels)
    except (UnreadableImageError, OSError) as error:  # Pillow reads a file only now
        raise InputError(f"Cannot read {f'{image!r:.200}' if is_path else 'an image'}: {error}.") from error


def fewer_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Of RGB images with their channels first. Rotated MNIST is grey, and Colored MNIST red and green."""
    if channels > 1:
        return pixels[..., :channels, :, :]
    return (pixels * GREY[:, None, None]).sum(-3, keepdims=True).round().astype(np.uint8)


def sides(image: Any) -> tuple[int, ...]:
    if isinstance(image, str | os.PathLike):
        image = as_rgb(image, decode.LATEST)[0]
    return image.size if isinstance(image, Image.Image) else channels_last(image).shape[:2]


def channels_last(image: Any) -> np.ndarray:
    values = _as_array(image)
    if values.dtype.kind not in "buif":
        raise InputError(f"An image must be an array of numbers or a Pillow image, but got {image!r:.60}.")
    values = values[..., None] if values.ndim == 2 else values
    few = [0 < side <= MOST_CHANNELS for side in values.shape]
    if not values.size or few not in ([True, False, False], [False, False, True]):
        raise InputError(
            f"An image has the shape {values.shape}. It needs 1 to {MOST_CHANNELS} channels, first or last, "
            f"and sides of more than {MOST_CHANNELS} pixels."
        )
    return values.transpose(1, 2, 0) if few[0] else values


def _without_fourth_band(values: np.ndarray) -> np.ndarray:
    """One that is opaque all over says nothing, whatever it stands for."""
    if values.shape[2] == 4 and not any((values[..., 3] == white).all() for _, white in depth.USUAL):
        raise InputError(
            "An array has a fourth band, which may be transparency or a measurement such as infrared. "
            "Pass the three bands that you want. If it is transparency, pass Pillow images in mode RGBA."
        )
    return values[..., :3]


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"These images are not an array: {error}") from error


def _white(values: np.ndarray) -> int:
    """The value of white in the first edition."""
    if values.dtype.kind not in "buif":
        raise InputError(f"Images must be numbers, but got the type {values.dtype}.")
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind != "f":
        if low >= 0 and high <= 65535:
            return 65535 if high > 255 or values.dtype == np.uint16 else 255 if high > 1 else 1
    elif low >= -OVERSHOOT and high <= 1 + OVERSHOOT:
        return 1
    elif -OVERSHOOT * high <= low <= high <= 255 * (1 + OVERSHOOT) and (
        high >= DARKEST or (values == values.round()).all()
    ):
        return 255
    raise wrong_range(Levels(low, high, 0))
