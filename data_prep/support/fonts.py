"""Installed fonts for users' names, which may be in any script."""

import warnings
from contextlib import suppress
from functools import cache

from matplotlib import font_manager

USUAL = "DejaVu Sans"  # matplotlib carries it


def usual_font() -> font_manager.FontEntry:
    return font_manager.FontEntry(font_manager.findfont(USUAL), name=USUAL)


def font_with(text: str) -> font_manager.FontEntry | None:
    """A font that has every letter of `text`, and the usual one if it does."""
    letters = {ord(letter) for letter in text if letter.isprintable()}
    if letters <= _letters(usual_font().fname):
        return usual_font()
    return next((font for font in _installed() if letters <= _letters(font.fname)), None)


def warn_of_missing_letters() -> None:
    warnings.warn(
        "No installed font has all the letters of your names, so numbers stand for them. Install one, and "
        "start Python again. For Chinese, Japanese or Korean: Noto Sans CJK (apt install fonts-noto-cjk).",
        stacklevel=1,  # so that it shows once, whichever picture meets it first
    )


@cache
def _installed() -> list[font_manager.FontEntry]:
    """The plainest first. matplotlib's own list lacks what was installed after its first use."""
    manager = font_manager.fontManager
    for path in {*font_manager.findSystemFonts()} - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):  # damaged, or only bitmaps
            manager.addfont(path)
    fonts = (font for font in manager.ttflist if "lastresort" not in font.name.replace(" ", "").lower())
    return sorted(fonts, key=lambda f: (f.style != "normal", f.weight != 400, "Sans" not in f.name, f.name))


@cache
def _letters(path: str) -> set[int]:
    with suppress(OSError, RuntimeError):  # removed since it was listed
        return set(font_manager.get_font(path).get_charmap())
    return set()
