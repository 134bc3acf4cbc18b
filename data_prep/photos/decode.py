"""The one place where an image file becomes pixels."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from data_prep.findings import MISSING, Verdict

MOST_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
# The last few cannot be read, but a user means them as pictures and must hear of it.
SUFFIXES = frozenset(
    f".{suffix}"
    for suffixes in (
        "jpg jpeg jpe jfif png bmp gif tif tiff webp ppm pgm pbm jp2 avif",
        "heic heif jxl dng dcm",
    )
    for suffix in suffixes.split()
)
END_MARKERS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b""}  # what a decoder needs to finish
Item = TypeVar("Item")
Result = TypeVar("Result")


class UnreadableImageError(Exception):
    """Its message is the reason, in a few words."""


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Pillow decodes without the interpreter's lock. It warns of odd metadata, which is no matter here."""
    with warnings.catch_warnings(), ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        warnings.filterwarnings("ignore", module="PIL")
        return list(pool.map(work, items))


def is_picture(path: str) -> bool:
    """By its suffix or, failing that, by its first bytes."""
    if Path(path).suffix.lower().strip() in SUFFIXES:
        return True
    try:
        with warnings.catch_warnings(action="ignore"), _open(path):
            return True
    except Exception:
        return False


def open_rgb(
    path: str | Path, at_least: int | None = None, upright: bool = True, lenient: bool = False
) -> tuple[Image.Image, Verdict]:
    """The picture in 8-bit RGB, and on white where it is transparent.

    With `at_least`, a large JPEG is decoded at a fraction of its size, but no smaller than that.
    With `lenient`, a truncated JPEG or PNG is decoded as far as it goes.
    """
    too_large = f"larger than the limit of {MOST_PIXELS // 10**6} megapixels"
    try:
        with _open(path) as image:
            if image.width * image.height > MOST_PIXELS:  # known from the header, before any decoding
                raise UnreadableImageError(f"{image.width} x {image.height} is {too_large}")
            if at_least:
                image.draft(None, (at_least, at_least))
            problem = _load(image, lenient)
            if upright:
                with suppress(Exception):  # damaged metadata is no reason to refuse sound pixels
                    ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image), Verdict(mode=image.mode, problem=problem)
    except (UnreadableImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnreadableImageError(too_large) from None
    except UnidentifiedImageError:
        raise UnreadableImageError("empty, damaged, or in a format that cannot be read") from None
    except Exception as error:  # a damaged file can make a decoder raise almost anything
        raise UnreadableImageError(getattr(error, "strerror", None) or f"damaged: {error}") from error


def decode(path: str | Path, size: int, border: int = 0, lenient: bool = False) -> tuple[np.ndarray, Verdict]:
    """Pixels of shape (3, size, size), squeezed to a square as DomainBed does."""
    image, verdict = open_rgb(path, at_least=None if border else 2 * size, lenient=lenient)
    if 0 < 2 * border < min(image.size):
        image = ImageOps.crop(image, border)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)).transpose(2, 0, 1), verdict


def _open(path: str | Path) -> ImageFile.ImageFile:
    if not Path(path).is_file():
        raise UnreadableImageError(MISSING)
    Image.init()
    return Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN])


def _load(image: ImageFile.ImageFile, lenient: bool) -> str:
    """What was wrong, if anything. Pillow's LOAD_TRUNCATED_IMAGES would reach every thread and dataset."""
    try:
        image.load()
    except OSError as error:
        if not lenient or error.errno or image.format not in END_MARKERS:
            raise
        if image.tile and (ending := END_MARKERS[image.format]):
            file, endings = image.fp, iter([ending])
            image.load_read = lambda count: file.read(count) or next(endings, b"")  # type: ignore
            with suppress(OSError):
                image.load()
        image.tile = []  # nothing is left to decode
        return f"damaged: {error}"
    return ""


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image).astype(np.float32)
    # 32-bit files do not say what white is, so it is the first usual value that holds every pixel.
    whites = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    white = next((white for white in whites if values.min() >= 0 and values.max() <= white), None)
    if white is None:
        raise UnreadableImageError("its values are not from 0 to 65535; save it with 8 or 16 bits")
    return Image.fromarray((values * (255 / white)).round().astype(np.uint8))
