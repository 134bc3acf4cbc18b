"""Pictures and their captions in a grid, and the fonts for users' names, which may be in any script."""

import io
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from itertools import accumulate, zip_longest
from math import ceil
from typing import Any

from PIL import Image, ImageDraw, ImageFont

USUAL_FONT = "DejaVu Sans"  # matplotlib carries it
FONT_SIZE, LINE, LONGEST_CAPTION, GAP = 12, 16, 260, 4  # pixels
BLANK = Image.new("RGB", (0, 0))


def contact_sheet(rows: Sequence[Sequence[Image.Image]]) -> bytes:
    """Returns a PNG of these rows of pictures and captions. Each column is as wide as its widest cell."""
    columns = zip_longest(*rows, fillvalue=BLANK)
    lefts = list(
        accumulate((max(cell.width for cell in column) + 2 * GAP for column in columns), initial=GAP)
    )
    tops = list(accumulate((max(cell.height for cell in row) + GAP for row in rows), initial=GAP))
    sheet = Image.new("RGB", (lefts[-1], tops[-1]), "white")
    for top, row in zip(tops, rows, strict=False):
        for left, cell in zip(lefts, row, strict=False):
            sheet.paste(cell, (left, top))
    sheet.save(content := io.BytesIO(), format="png")
    return content.getvalue()


def caption(text: str, fallback: str) -> Image.Image:
    """Returns a picture of one line of `text`, or of `fallback` if no font has one of its letters."""
    text = " ".join(text[:100].split())
    pieces = [text] if _pillow_font(text) else list(text)  # no single font may have them all
    if not all(map(_pillow_font, pieces)):
        warn_of_missing_letters()
        pieces = [fallback]
    line, end = Image.new("RGB", (LONGEST_CAPTION, LINE), "white"), 0
    for piece in pieces:
        font = _pillow_font(piece)
        ImageDraw.Draw(line).text((end, FONT_SIZE), piece, "black", font, anchor="ls")
        end += ceil(font.getlength(piece))
    if end > LONGEST_CAPTION:
        line.paste(dots := caption("...", ""), (LONGEST_CAPTION - dots.width, 0))
    return line.crop((0, 0, min(end, LONGEST_CAPTION), LINE))


def _pillow_font(text: str) -> Any:
    if not find_spec("matplotlib"):  # a GPU node may lack it, and Pillow's own font has few letters
        return ImageFont.load_default(FONT_SIZE) if text.isascii() else None
    font = font_with(text)
    return font and ImageFont.truetype(font.fname, FONT_SIZE)


def font_with(text: str) -> Any:
    """Returns matplotlib's entry for a font that has every letter of `text`, or None if there is none."""
    from matplotlib.font_manager import FontEntry, findfont

    letters = {ord(letter) for letter in text if letter.isprintable()}
    if letters <= _letters(path := findfont(USUAL_FONT)):
        return FontEntry(path, name=USUAL_FONT)
    return next((font for font in _installed() if letters <= _letters(font.fname)), None)


def warn_of_missing_letters() -> None:
    warnings.warn(
        "No installed font has all the letters of your names, so numbers stand for them. Install one, and "
        "start Python again. For Chinese, Japanese or Korean: Noto Sans CJK (apt install fonts-noto-cjk).",
        stacklevel=1,  # so that it shows once, whichever picture meets it first
    )


@cache
def _installed() -> list[Any]:
    """Returns all fonts, the plainest first. matplotlib's list lacks those installed since its first use."""
    from matplotlib.font_manager import findSystemFonts, fontManager

    for path in {*findSystemFonts()} - {font.fname for font in fontManager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):  # damaged, or only bitmaps
            fontManager.addfont(path)
    fonts = (font for font in fontManager.ttflist if "lastresort" not in font.name.replace(" ", "").lower())
    return sorted(fonts, key=lambda f: (f.style != "normal", f.weight != 400, "Sans" not in f.name, f.name))


@cache
def _letters(path: str) -> set[int]:
    from matplotlib.font_manager import get_font

    with suppress(OSError, RuntimeError):  # removed since it was listed
        return set(get_font(path).get_charmap())
    return set()
