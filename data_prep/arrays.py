"""Images that are in memory, made into the pixels that their files would give."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from data_prep import decode, depth
from data_prep.decode import ImageNotes, Reading, UnreadableImageError, digest_of
from data_prep.support.errors import InputError

MOST_CHANNELS = 4
GREY = np.array([0.299, 0.587, 0.114], np.float32)  # Pillow's shares of red, green and blue


class Held:
    """Collects images as uint8 of one shape. It does for memory what a `Scan` does for files."""

    def __init__(self, shape: Sequence[int], reading: Reading) -> None:
        self.shape, self.reading = shape, reading
        self.images: list[np.ndarray] = []
        self.notes: list[ImageNotes] = []
        self._deep: dict[int, Callable[[], Any]] = {}

    def add(self, image: Any, again: Callable[[], Any] | None = None) -> None:
        """Adds an image. A deep one is kept until its set has a scale, unless `again` can fetch it then."""
        pixels, notes = self._decode(image, self.reading)
        if notes.levels:
            self._deep[len(self.images)] = again or (lambda: image)
        self.images.append(pixels)
        self.notes.append(notes)

    def rescale(self, scale: depth.Scale) -> None:
        """Puts all the deep images on one scale."""
        for row, again in self._deep.items():
            if depth.fitted_scale(depth.Levels(*self.notes[row].levels)) != scale:
                self.images[row], self.notes[row] = self._decode(again(), Reading(2, scale))

    def pixels(self, rows: Tensor) -> Tensor:
        chosen = np.array([self.images[row] for row in rows.tolist()], np.uint8)
        return torch.from_numpy(chosen.reshape(len(rows), *self.shape))

    def _decode(self, image: Any, reading: Reading) -> tuple[np.ndarray, ImageNotes]:
        channels, height, width = self.shape
        rgb, levels = _as_rgb(image, reading)
        pixels, notes = decode.squeezed(rgb, (width, height), ImageNotes(levels=levels), reading)
        pixels = np.ascontiguousarray(fewer_channels(pixels, channels))
        return pixels, notes._replace(digest=digest_of(pixels.data))


def as_images(images: Any, shape: Sequence[int], reading: Reading = decode.LATEST) -> Tensor:
    """Returns a uint8 tensor of (n, *shape), from a batch or from a list of arrays or Pillow images.

    Channels may come first or last, or be left out. `reading` is that of the run that will see them.

    >>> import numpy as np
    >>> from data_prep.arrays import as_images
    >>> as_images(np.ones((5, 20, 30, 1)), (3, 16, 16)).unique(), as_images([], (3, 16, 16)).shape
    (tensor([255], dtype=torch.uint8), torch.Size([0, 3, 16, 16]))
    """
    images = as_batch(images)
    held = Held(shape, reading_for(images, reading.edition))
    for image in images:
        held.add(image)
    if levels := depth.joined(notes.levels for notes in held.notes):
        # Eight bits that were divided by 255, as in `Split.inputs`, have been scaled already.
        held.rescale(depth.scale_for(levels, None if levels.step == 1 / 255 else reading.scale))
    return held.pixels(torch.arange(len(images)))


def reading_for(images: Any, edition: int) -> Reading:
    """Returns how a batch is first read. The first edition had one scale for a whole array."""
    if edition == 1 and isinstance(images, np.ndarray) and images.dtype.kind in "buif" and images.size:
        return Reading(1, (0, _first_edition_white(images)))
    return Reading(edition)


def as_batch(images: Any) -> Sequence[Any] | np.ndarray:
    """Returns something that gives one image after another, and refuses a single image."""
    if isinstance(images, list | tuple):
        return images
    batch = _as_array(images)
    if batch.dtype == object and batch.ndim == 1:  # as a column of a DataFrame is
        return batch
    if batch.ndim not in (3, 4) or (batch.ndim == 3 and (len(batch) == 3 or batch.shape[2] <= MOST_CHANNELS)):
        raise InputError(
            "Expected images of shape (n, channels, height, width) or (n, height, width, channels), but got "
            f"{batch.shape if batch.ndim else type(images).__name__}. Put a single image in a list."
        )
    return batch


def fewer_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Returns RGB images as grey (Rotated MNIST), as red and green (Colored MNIST), or as they are."""
    if channels > 1:
        return pixels[..., :channels, :, :]
    return (pixels * GREY[:, None, None]).sum(-3, keepdims=True).round().astype(np.uint8)


def sides(image: Any) -> tuple[int, ...]:
    """Returns the lengths of an image's two sides, in either order."""
    if isinstance(image, str | os.PathLike):
        image = _as_rgb(image, decode.LATEST)[0]
    return image.size if isinstance(image, Image.Image) else _channels_last(image).shape[:2]


def _as_rgb(image: Any, reading: Reading) -> tuple[Image.Image, Sequence[float]]:
    """Returns a path, a Pillow image or an array in 8-bit RGB, and its levels if it is deep."""
    is_path = isinstance(image, str | os.PathLike)
    try:
        if is_path:
            rgb, notes = decode.open_rgb(os.fspath(image), reading=reading)
            return rgb, notes.levels
        if isinstance(image, Image.Image):
            return decode.pillow_rgb(image, reading)
        values = _channels_last(image)
        if reading.edition > 1:
            values = _without_fourth_band(values)
        elif values.dtype != np.uint8:
            values = depth.eight_bits(values, reading.scale or (0, _first_edition_white(values)))
        return decode.array_rgb(values, reading.scale)
    except (UnreadableImageError, OSError) as error:  # Pillow reads a file only now
        raise InputError(f"Cannot read {f'{image!r:.200}' if is_path else 'an image'}: {error}.") from error


def _channels_last(image: Any) -> np.ndarray:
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
    """Drops a fourth band that is opaque all over, and refuses any other."""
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


def _first_edition_white(values: np.ndarray) -> int:
    """Returns the value that older runs took for white."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind != "f":
        if low >= 0 and high <= 65535:
            return 65535 if high > 255 or values.dtype == np.uint16 else 255 if high > 1 else 1
    elif low >= -depth.OVERSHOOT and high <= 1 + depth.OVERSHOOT:
        return 1
    elif -depth.OVERSHOOT * high <= low <= high <= 255 * (1 + depth.OVERSHOOT) and (
        high >= depth.DARKEST or (values == values.round()).all()
    ):
        return 255
    raise depth.wrong_range(depth.Levels(low, high, 0))
