"""The one place where an image becomes pixels: upright, in 8-bit RGB, and squeezed to one size."""

import hashlib
import re
import sys
import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from data_prep import depth

MOST_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
# The last few cannot be read, but a user means them as pictures and must hear of it.
SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm",
    ".pbm", ".jp2", ".avif", ".heic", ".heif", ".jxl", ".dng", ".dcm",
}  # fmt: skip
END_MARKERS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b""}  # what a decoder needs to finish
DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")  # as Pillow calls a file's layout
EXTRA_SAMPLES = 338  # the TIFF tag that says what a fourth band is
THUMBNAIL_SIDE = 16
MISSING = "there is no such file"
Item = TypeVar("Item")
Result = TypeVar("Result")


class UnreadableImageError(Exception):
    """Its message is the reason, in a few words."""


class ImageNotes(NamedTuple):
    """What decoding found out about one image."""

    digest: str = ""  # of its decoded pixels; empty if it cannot be used
    mode: str = ""
    problem: str = ""
    levels: Sequence[float] = ()  # the range of its values, if it has more than eight bits
    thumbnail: str = ""  # by which its copies are found


class Reading(NamedTuple):
    """How images become pixels. A run stores it, so that it predicts as it was trained.

    The first edition is that of the published sets and of older runs. It decodes a large JPEG at a fraction
    of its size, guesses white for each deep image, and takes any fourth band for transparency.
    """

    edition: int
    scale: depth.Scale | None = None  # of deep images; until it is known, each is read on its own

    @staticmethod
    def of(data: Mapping[str, Any]) -> "Reading":
        """Returns the reading that the `data` of a run's record holds."""
        stored = data.get("reading", {"edition": 1, "scale": None})
        return Reading(stored["edition"], stored["scale"] and tuple(stored["scale"]))


FIRST, LATEST = Reading(1), Reading(2)


@contextmanager
def _of_pixels_only() -> Iterator[None]:
    """Silences Pillow on damaged metadata, which we do not use, and on sizes that we refuse ourselves."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning, module="PIL.(Tiff|Jpeg|Png)ImagePlugin")
        warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
        yield


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Returns `work(item)` for each item. Threads help, because Pillow releases the interpreter's lock."""
    with _of_pixels_only(), ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        return list(pool.map(work, items))


def is_picture(path: str) -> bool:
    """Returns whether a file is meant as a picture, by its suffix or else by its first bytes."""
    if Path(path).suffix.lower().strip() in SUFFIXES:
        return True
    try:
        with _of_pixels_only(), _open(path):
            return True
    except Exception:
        return False


def open_rgb(
    path: str | Path,
    at_least: int | None = None,
    upright: bool = True,
    lenient: bool = False,
    reading: Reading = FIRST,
) -> tuple[Image.Image, ImageNotes]:
    """Returns a file's picture in 8-bit RGB, and on white where it is transparent.

    In the first edition, with `at_least`, a large JPEG is decoded at a fraction of its size, but no smaller
    than that. With `lenient`, a truncated JPEG or PNG is decoded as far as it goes.
    """
    too_large = f"larger than the limit of {MOST_PIXELS // 10**6} megapixels"
    try:
        with _open(path) as image:
            if image.width * image.height > MOST_PIXELS:  # known from the header, before any decoding
                raise UnreadableImageError(f"{image.width} x {image.height} is {too_large}")
            if reading.edition > 1:
                rgb, levels = pillow_rgb(image, reading)
                return rgb, ImageNotes(mode=image.mode, levels=levels)
            if at_least:
                image.draft(None, (at_least, at_least))
            problem = _load(image, lenient)
            if upright:
                with suppress(Exception):  # damaged metadata is no reason to refuse sound pixels
                    ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image), ImageNotes(mode=image.mode, problem=problem)
    except (UnreadableImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnreadableImageError(too_large) from None
    except UnidentifiedImageError:
        raise UnreadableImageError("empty, damaged, or in a format that cannot be read") from None
    except Exception as error:  # a damaged file can make a decoder raise almost anything
        raise UnreadableImageError(getattr(error, "strerror", None) or f"damaged: {error}") from error


def decode(
    path: str | Path, size: int, border: int = 0, lenient: bool = False, reading: Reading = FIRST
) -> tuple[np.ndarray, ImageNotes]:
    """Returns a file's pixels in the shape (3, size, size), squeezed to a square as DomainBed does."""
    image, notes = open_rgb(path, None if border else 2 * size, lenient=lenient, reading=reading)
    if 0 < 2 * border < min(image.size):
        image = ImageOps.crop(image, border)
    return squeezed(image, (size, size), notes, reading)


def squeezed(
    image: Image.Image, size: tuple[int, int], notes: ImageNotes, reading: Reading
) -> tuple[np.ndarray, ImageNotes]:
    """Returns the resized pixels with their channels first, and the notes with a thumbnail added."""
    if reading == LATEST:  # the first edition seeks no copies, and once there is a scale they are known
        small = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
        planes = small.convert("L"), *small.reduce(4).convert("YCbCr").split()[1:]
        notes = notes._replace(thumbnail=b64encode(b"".join(plane.tobytes() for plane in planes)).decode())
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR)).transpose(2, 0, 1), notes


def digest_of(pixels: bytes | memoryview) -> str:
    return hashlib.sha256(pixels).hexdigest()[:32]


def pillow_rgb(image: Image.Image, reading: Reading) -> tuple[Image.Image, Sequence[float]]:
    """Returns a copy of the image, upright and in 8-bit RGB, and its levels if it is deep."""
    if reading.edition == 1:
        return _to_rgb(image), ()
    bytewise = _high_and_low_bytes(image)
    turned = bytewise[0] if bytewise else upright(image)
    if image.format == "TIFF" and turned.mode == "RGBA":
        # Programs mark infrared as transparency too. Real transparency is mostly all or nothing.
        partial = np.isin(np.asarray(turned)[..., 3], (0, 255), invert=True).mean()
        if partial > (0.5 if EXTRA_SAMPLES in getattr(image, "tag_v2", ()) else 0):
            raise UnreadableImageError("its fourth band may not be transparency; save it with three bands")
    if bytewise:
        high, low = (np.asarray(each)[..., :3].astype(np.uint16) for each in bytewise)
        rgb, levels = array_rgb(256 * high + low, reading.scale)
        if turned.mode == "RGBA":
            rgb.putalpha(turned.getchannel("A"))
        return _to_rgb(rgb), levels
    if turned.mode.startswith(("I", "F")):
        return array_rgb(np.asarray(turned)[..., None], reading.scale)
    return _to_rgb(turned), ()


def array_rgb(values: np.ndarray, scale: depth.Scale | None) -> tuple[Image.Image, Sequence[float]]:
    """As `pillow_rgb`, for an array with its channels last."""
    levels = None
    if values.dtype != np.uint8:
        if not (levels := depth.levels_of(values)):
            raise UnreadableImageError("every value is nan or infinite")
        values = depth.eight_bits(values, scale or depth.fitted_scale(levels))
    if values.shape[2] == 2:  # Colored MNIST's red and green
        values = np.pad(values, ((0, 0), (0, 0), (0, 1)))
    return _to_rgb(Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)), levels or ()


def upright(image: Image.Image) -> Image.Image:
    """Returns a copy that is turned as its camera's tag says."""
    image.load()
    with suppress(Exception):  # damaged metadata is no reason to refuse sound pixels
        return ImageOps.exif_transpose(image) or image
    return image


def _high_and_low_bytes(image: Any) -> list[Image.Image]:
    """Returns the two bytes of 16-bit colour as two images, or nothing for any other kind of image.

    Pillow keeps only the high byte. Told the wrong byte order, it keeps the low one.
    """
    if not (getattr(image, "fp", None) and (layout := DEEP_COLOUR.search(str(image.tile)))):
        return []
    little = layout[0][-1] == "L" or (layout[0][-1] == "N" and sys.byteorder == "little")
    halves = []
    for name in (layout[0], layout[0][:-1] + ("B" if little else "L")):
        half: Any = Image.open(image.fp, formats=[image.format])
        for at, tile in enumerate(half.tile):
            values = (*tile[:3], name if isinstance(tile[3], str) else (name, *tile[3][1:]))
            half.tile[at] = tile._make(values) if hasattr(tile, "_make") else values
        halves.append(upright(half))
    return halves


def _open(path: str | Path) -> ImageFile.ImageFile:
    if not Path(path).is_file():
        raise UnreadableImageError(MISSING)
    Image.init()
    return Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN])


def _load(image: ImageFile.ImageFile, lenient: bool) -> str:
    """Loads the pixels, and returns what was wrong with them, if anything.

    Pillow's own switch, LOAD_TRUNCATED_IMAGES, would change every other use of Pillow in the process.
    """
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
    """Scales a deep image on its own, as the first edition does."""
    values = np.asarray(image).astype(np.float32)
    # 32-bit files do not say what white is, so it is the first usual value that holds every pixel.
    whites = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    white = next((white for white in whites if values.min() >= 0 and values.max() <= white), None)
    if white is None:
        raise UnreadableImageError("its values are not from 0 to 65535; save it with 8 or 16 bits")
    return Image.fromarray((values * (255 / white)).round().astype(np.uint8))
