"""Images that are in memory, made into the pixels that their files would give."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from data_prep.photos.decode import UnreadableImageError, _to_rgb
from data_prep.support.errors import InputError

MOST_CHANNELS = 4
OVERSHOOT = 0.1  # of the range; bicubic resizing leaves floats a little outside it
DARKEST = 16  # fractions that end below this are standardised, and not on a scale to 255


def as_images(images: Any, shape: Sequence[int]) -> Tensor:
    """A uint8 tensor of (n, *shape), from a NumPy or torch batch or from a list of arrays or Pillow images.

    Channels may come first or last, or be left out. Floats run from 0 to 1, or from 0 to 255.

    >>> as_images(np.ones((5, 20, 30, 1)), (3, 16, 16)).unique(), as_images([], (3, 16, 16)).shape
    (tensor([255], dtype=torch.uint8), torch.Size([0, 3, 16, 16]))
    """
    white = None
    if not isinstance(images, list | tuple) and (images := as_batch(images)).dtype != object and images.size:
        white = _white(images)  # once for all, so that a dark image is not taken for one on another scale
    pixels = np.empty((len(images), *shape), np.uint8)
    for row, image in enumerate(images):
        pixels[row] = as_image(image, shape, white)
    return torch.from_numpy(pixels)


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


def as_image(image: Any, shape: Sequence[int], white: int | None = None) -> np.ndarray:
    """One image as uint8 of that (channels, height, width), resized as `decode` resizes a file."""
    channels, height, width = shape
    values = channels_last(image)
    if values.dtype != np.uint8:
        scaled = values.astype(np.float32) * (255 / (white or _white(values)))
        values = scaled.round().clip(0, 255).astype(np.uint8)
    if values.shape[2] != channels:
        if channels != 3:
            raise InputError(f"Expected images with {channels} channels, but got {values.shape[2]}.")
        if values.shape[2] == 2:  # Colored MNIST's red and green
            values = np.pad(values, ((0, 0), (0, 0), (0, 1)))
        values = np.asarray(_to_rgb(Image.fromarray(values.squeeze(2) if values.shape[2] == 1 else values)))
    planes = values.transpose(2, 0, 1)
    if planes.shape[1:] == (height, width):
        return planes
    resized = (Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR) for plane in planes)
    return np.stack([np.asarray(plane) for plane in resized])


def channels_last(image: Any) -> np.ndarray:
    try:
        values = _as_array(_to_rgb(image) if isinstance(image, Image.Image) else image)
    except (UnreadableImageError, OSError) as error:  # Pillow reads a file only now
        raise InputError(f"An image cannot be read: {error}.") from error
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


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"These images are not an array: {error}") from error


def _white(values: np.ndarray) -> int:
    """The value of white, which an array does not state."""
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
    raise InputError(
        f"Pixels must run from 0 to 1 or from 0 to 255, but these run from {low:.3g} to {high:.3g}. "
        "If they are normalised, leave that step out: the network does it."
    )
