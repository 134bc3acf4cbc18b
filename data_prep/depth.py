"""Images of more than eight bits, which do not say what is black and what is white.

One scale serves a whole set. A scale for each image would make a dim one as bright as the others.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from data_prep.support.errors import InputError

Scale = tuple[float, float]  # the values of black and of white
USUAL: tuple[Scale, ...] = ((0, 1), (0, 255), (0, 65535))
OVERSHOOT = 0.1  # of the range; bicubic resizing leaves floats a little outside it
DARKEST = 16  # fractions that end below this are not on a scale to 255
NO_DATA = (-32768, -9999, 32767, 65535)  # what instruments write where they measured nothing
STRAY_ONE_IN = 20_000  # pixels at each end of the range may be hot or dead


class Levels(NamedTuple):
    low: float
    high: float
    step: float  # 1 for whole numbers, 1/255 for eight bits that were divided by 255, and otherwise 0

    @property
    def normalised(self) -> bool:
        """Whether they look as if a mean had been taken off."""
        return self.step == 0 and self.low < -OVERSHOOT and self.high < DARKEST


def levels_of(values: np.ndarray) -> Levels | None:
    """Returns the range of one image without its stray pixels, or None if it holds no number."""
    values = values.astype(np.result_type(values, np.float32)).ravel()
    if not (values := values[np.abs(values) < 1e30]).size:
        return None
    measured = values[~np.isin(values, NO_DATA)]
    if not ((measured != 0) & (measured < 256)).any():  # zeros far below all else are padding
        measured = measured[measured != 0]
    stray = 1 + measured.size // STRAY_ONE_IN
    ends = np.sort(measured)[stray:-stray]
    low, high = (ends[0], ends[-1]) if ends.size and ends[0] < ends[-1] else (values.min(), values.max())
    whole = (values == values.round()).all()
    divided = (
        low >= 0 and 0.5 / 255 < high <= 1 and np.abs(255 * values - (255 * values).round()).max() < 0.15
    )
    return Levels(float(low), float(high), 1.0 if whole else 1 / 255 if divided else 0.0)


def joined(levels: Iterable[Sequence[float]]) -> Levels | None:
    """Returns the range of several images, or None if all have eight bits, and so no levels."""
    if not (deep := [each for each in levels if each]):
        return None
    lows, highs, steps = zip(*deep, strict=True)
    return Levels(min(lows), max(highs), min(steps))


def fitted_scale(levels: Levels) -> Scale:
    """Returns a usual scale if the values make fair use of it, and otherwise their own range.

    >>> from data_prep.depth import Levels, fitted_scale
    >>> [fitted_scale(Levels(*each)) for each in ((0.1, 0.9, 0), (40, 4000, 1), (30000, 30900, 1))]
    [(0, 1), (0, 4000), (30000, 30900)]
    """
    low, high, step = levels
    if usual := usual_scale(levels):
        loses_nothing = round(255 * step) >= usual[1]
        if (loses_nothing and usual[1] == 1) or (high if loses_nothing else high - low) >= usual[1] / 4:
            return usual
    black = 0 if 0 <= low <= high / 4 or 0 < low == high else low
    return black, high if high > black else black + 1


def usual_scale(levels: Levels) -> Scale | None:
    """Returns the first usual scale that holds the values, or None if they fill too little of it."""
    margin = 0 if levels.step else OVERSHOOT
    for scale, least in zip(USUAL, (-1, 0 if levels.step else DARKEST, 2**14), strict=True):
        if -margin * scale[1] <= levels.low and levels.high <= (1 + margin) * scale[1]:
            return scale if levels.high >= least else None
    return None


def scale_for(levels: Levels, trained: Scale | None) -> Scale:
    """Returns the scale for images that were not trained on: that of training, or else a usual one.

    A run that saw floats from 0 to 1 says nothing about counts in the hundreds or thousands.
    """
    if trained and not (trained == (0, 1) and (levels.high >= DARKEST or levels.normalised)):
        return trained
    if scale := usual_scale(levels):
        return scale
    raise wrong_range(levels)


def wrong_range(levels: Levels) -> InputError:
    return InputError(
        f"These pixels run from {levels.low:.4g} to {levels.high:.4g}, and it is not clear what is white. "
        "If they are normalised, leave that step out: the network does it. Otherwise scale them to run "
        "from 0 to 1, or train on images of the same kind."
    )


def eight_bits(values: np.ndarray, scale: Scale) -> np.ndarray:
    """Returns the values as uint8. Those outside the scale are cut off, and nan is black."""
    black, white = scale
    inside = values.astype(np.result_type(values, np.float32)).clip(black, white) - black
    return (np.nan_to_num(inside.astype(np.float32)) * (255 / (white - black))).round().astype(np.uint8)
