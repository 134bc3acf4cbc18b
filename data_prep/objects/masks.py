"""COCO's three ways of writing a mask: polygons, run lengths, and run lengths packed into text.

A mask refers to a photo's stored pixels, so its EXIF orientation is ignored. A degenerate polygon among
sound ones is dropped, and its object is kept.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from data_prep.support.errors import InputError

Outline = list[list[float]] | dict[str, Any]  # polygons as x, y, x, y, ...; or {"counts": run lengths}


def usable_outline(segmentation: Any, height: int, width: int) -> Outline | None:
    """What can be drawn of an annotation's `segmentation`, if anything can."""
    try:
        if not isinstance(segmentation, dict):
            return [list(part) for part in segmentation if _encloses_something(part, height, width)] or None
        counts = segmentation["counts"]
        runs = unpack_runs(counts) if isinstance(counts, str) else [int(count) for count in counts]
        fits = list(segmentation["size"]) == [height, width] and sum(runs) == height * width
        return {"counts": runs} if fits and min(runs) >= 0 and any(runs[1::2]) else None
    except (TypeError, KeyError, ValueError):
        return None


def unpack_runs(text: str) -> list[int]:
    """A number is written five bits a character, lowest first; from the fourth on, as a difference."""
    runs: list[int] = []
    value = bits = 0
    for character in text:
        code = ord(character) - ord("0")
        value, bits = value | (code & 0b11111) << bits, bits + 5
        goes_on, negative = code & 0b100000, code & 0b10000
        if not goes_on:
            value -= (1 << bits) if negative else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    return runs


def draw_mask(outline: Outline, height: int, width: int) -> np.ndarray:
    """True on the object. Runs go down the columns, and the first is background."""
    runs = outline["counts"] if isinstance(outline, dict) else _polygon_runs(outline, height, width)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T


def _polygon_runs(polygons: list[list[float]], height: int, width: int) -> list[int]:
    try:
        from pycocotools import mask
    except ImportError as error:
        raise InputError("Cutting out objects needs pycocotools. Run: pip install pycocotools") from error
    return unpack_runs(mask.merge(mask.frPyObjects(polygons, height, width))["counts"].decode())


def _encloses_something(polygon: Sequence[float], height: int, width: int) -> bool:
    # pycocotools takes two points for a box, and its memory grows with the length of the outline.
    reach = 2 * max(height, width)
    if len(polygon) < 6 or len(polygon) % 2 or not all(abs(value) <= reach for value in polygon):
        return False
    offsets = [(x - polygon[0], y - polygon[1]) for x, y in zip(polygon[::2], polygon[1::2], strict=True)]
    return any(x * next_y != y * next_x for (x, y), (next_x, next_y) in pairwise(offsets))
