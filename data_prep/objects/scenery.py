"""Ten cartoon scenes, and the clutter behind a stand-in object. Lengths are shares of the side."""

import colorsys
import math
import random
from collections.abc import Callable

from PIL import Image, ImageDraw

Colour = tuple[int, int, int]


def mix(chance: random.Random, *ranges: tuple[float, float]) -> Colour:
    """Returns a colour from within ranges of hue, saturation and value."""
    red, green, blue = colorsys.hsv_to_rgb(*(chance.uniform(*each) for each in ranges))
    return round(255 * red), round(255 * green), round(255 * blue)


class Canvas:
    def __init__(self, side: int, chance: random.Random) -> None:
        self.image = Image.new("RGB", (side, side))
        self.pen, self.side, self.chance = ImageDraw.Draw(self.image), side, chance
        self.between = chance.uniform

    def near(self, hue: float, saturation: float, value: float) -> Colour:
        spreads = ((hue, 0.02), (saturation, 0.12), (value, 0.12))
        return mix(self.chance, *((max(0, mid - play), min(1, mid + play)) for mid, play in spreads))

    def box(self, left: float, top: float, width: float, height: float, colour: Colour) -> None:
        self.pen.rectangle([self.side * edge for edge in (left, top, left + width, top + height)], colour)

    def fill(self, colour: Colour) -> None:
        self.box(0, 0, 1, 1, colour)

    def sky(self) -> None:
        self.fill(self.near(0.58, 0.35, 0.9))

    def disc(self, radius: float, colour: Colour) -> None:
        x, y = self.between(0, 1), self.between(0, 1)
        self.pen.ellipse(
            [self.side * edge for edge in (x - radius, y - radius, x + radius, y + radius)], colour
        )

    def ground(self, level: float, swell: float, colour: Colour, waves: float = 1) -> None:
        level, phase = level + self.between(-0.08, 0.08), self.between(0, math.tau)
        crest = [(x / 12, level + swell * math.sin(phase + waves * math.tau * x / 12)) for x in range(13)]
        self.pen.polygon([(self.side * x, self.side * y) for x, y in [*crest, (1, 1), (0, 1)]], colour)

    def upright(self, thickness: float, lean: float, colour: Colour) -> None:
        top = self.between(0, 1)
        ends = (top, 0, top + self.between(-lean, lean), 1)
        self.pen.line([self.side * end for end in ends], colour, round(self.side * thickness))


def _beach(canvas: Canvas) -> None:
    canvas.sky()
    canvas.ground(0.38, 0, canvas.near(0.54, 0.8, 0.7))
    canvas.ground(0.64, 0.04, canvas.near(0.5, 0.05, 1))
    canvas.ground(0.72, 0.04, canvas.near(0.12, 0.3, 0.9))


def _canyon(canvas: Canvas) -> None:
    canvas.sky()
    for level, value in ((0.18, 0.75), (0.4, 0.5), (0.6, 0.7), (0.8, 0.4)):
        canvas.ground(level, 0.08, canvas.near(0.04, 0.7, value), waves=canvas.between(2, 5))


def _facade(canvas: Canvas) -> None:
    canvas.fill(canvas.near(0.08, 0.15, 0.7))
    pitch, shift = canvas.between(0.2, 0.3), canvas.between(-0.15, 0.05)
    for window in range(36):
        left, top = (shift + pitch * place for place in divmod(window, 6))
        canvas.box(left, top, 0.5 * pitch, 0.65 * pitch, canvas.near(0.6, 0.4, 0.35))


def _staircase(canvas: Canvas) -> None:
    canvas.fill(canvas.near(0.11, 0.12, 0.85))
    rise, slant, wood = canvas.between(0.11, 0.17), canvas.between(-0.12, 0.12), canvas.near(0.07, 0.5, 0.55)
    for step in range(10):
        left = 0.1 + slant * (4 - step)
        canvas.box(left, step * rise, 0.8, rise, wood)
        canvas.box(left, step * rise, 0.8, 0.35 * rise, canvas.near(0.07, 0.5, 0.25))


def _desert(canvas: Canvas) -> None:
    canvas.sky()
    for level, value in ((0.3, 0.95), (0.55, 0.75), (0.78, 0.9)):
        canvas.ground(level, 0.07, canvas.near(0.1, 0.6, value), waves=canvas.between(0.5, 1.2))


def _crevasse(canvas: Canvas) -> None:
    canvas.fill(canvas.near(0.55, 0.08, 0.97))
    for thickness, saturation, value in ((0.3, 0.25, 0.9), (0.15, 0.45, 0.85), (0.08, 0.8, 0.5)):
        canvas.upright(thickness, 0.5, canvas.near(0.56, saturation, value))


def _bamboo(canvas: Canvas) -> None:
    canvas.fill(canvas.near(0.3, 0.7, 0.3))
    for _ in range(12):
        canvas.upright(canvas.between(0.03, 0.06), 0.1, canvas.near(0.22, 0.6, 0.7))


def _forest(canvas: Canvas) -> None:
    canvas.fill(canvas.near(0.33, 0.7, 0.25))
    for _ in range(3):
        canvas.upright(0.08, 0.1, canvas.near(0.07, 0.6, 0.35))
    for _ in range(22):
        canvas.disc(canvas.between(0.05, 0.12), canvas.near(0.31, 0.7, 0.5))


def _ball_pit(canvas: Canvas) -> None:
    canvas.fill(canvas.near(0.7, 0.4, 0.25))
    radius = canvas.between(0.06, 0.1)
    for _ in range(80):
        canvas.disc(radius, canvas.near(canvas.chance.choice((0.0, 0.15, 0.35, 0.6)), 0.85, 0.9))


def _kasbah(canvas: Canvas) -> None:
    canvas.sky()
    canvas.ground(0.55, 0, canvas.near(0.06, 0.5, 0.55))
    for place in (0, 0.36, 0.72):
        left, top = place + canvas.between(-0.06, 0.06), canvas.between(0.15, 0.45)
        clay = canvas.near(0.06, 0.45, 0.75)
        canvas.box(left, top, 0.25, 1, clay)
        for merlon in range(3):
            canvas.box(left + 0.1 * merlon, top - 0.06, 0.05, 0.06, clay)
        canvas.box(left + 0.09, top + 0.12, 0.07, 0.12, canvas.near(0.06, 0.5, 0.2))


PAINTERS: dict[str, Callable[[Canvas], None]] = {
    "beach": _beach,
    "canyon": _canyon,
    "building_facade": _facade,
    "staircase": _staircase,
    "desert/sand": _desert,
    "crevasse": _crevasse,
    "bamboo_forest": _bamboo,
    "forest/broadleaf": _forest,
    "ball_pit": _ball_pit,
    "kasbah": _kasbah,
}


def paint_scene(name: str, side: int, chance: random.Random) -> Image.Image:
    canvas = Canvas(side, chance)
    PAINTERS[name](canvas)
    return canvas.image


def paint_clutter(side: int, chance: random.Random) -> Image.Image:
    """Returns surroundings that say nothing about the class."""
    canvas = Canvas(side, chance)
    canvas.fill(canvas.near(0.58, 0.15, 0.7))
    for _ in range(4):
        canvas.disc(canvas.between(0.08, 0.2), canvas.near(chance.random(), 0.2, 0.55))
    canvas.ground(0.7, 0.03, canvas.near(canvas.between(0.1, 0.35), 0.25, 0.5))
    return canvas.image
