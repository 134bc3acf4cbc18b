"""Drawn objects and scenes, for a machine without COCO and Places365.

They are written to the cache in those sets' own layouts, and read back by the same code. The ten cartoon
objects are seen from the side, on a canvas of 100 by 100 with y downward.
"""

import cmath
import json
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from data_prep.image_files import cache_entry
from data_prep.objects.coco import Coco
from data_prep.objects.places import Places, find_places
from data_prep.objects.scenery import PAINTERS, Colour, mix, paint_clutter, paint_scene
from data_prep.support.errors import InputError, unknown
from data_prep.support.files import make_folder

PHOTOS_PER_CLASS = 150
PICTURES_PER_SCENE = 60
SIDE = 96
# Areas are stated as in a photo of COCO's usual size, so that `min_area` means the same.
AREA_SCALE = 640 * 480 / SIDE**2
ANNOTATIONS = "annotations/instances_drawn.json"
Shape = list[complex]


def polygon(*xy: float) -> Shape:
    return [complex(x, y) for x, y in zip(xy[::2], xy[1::2], strict=True)]


def box(left: float, top: float, right: float, bottom: float) -> Shape:
    return polygon(left, top, right, top, right, bottom, left, bottom)


def oval(x: float, y: float, across: float, down: float | None = None) -> Shape:
    turns = (cmath.rect(1, cmath.tau * corner / 10) for corner in range(10))
    return [complex(x + across * turn.real, y + (down or across) * turn.imag) for turn in turns]


def bar(x: float, y: float, to_x: float, to_y: float, thickness: float) -> Shape:
    start, end = complex(x, y), complex(to_x, to_y)
    side = 0.5j * thickness * (end - start) / abs(end - start)
    return [start + side, end + side, end - side, start - side]


def _steed() -> list[Shape]:
    legs = [bar(x, 50, x + stride, 88, 6) for x, stride in ((24, -5), (32, 3), (56, -3), (63, 5))]
    return [oval(43, 48, 27, 14), bar(61, 46, 76, 18, 14), bar(73, 16, 94, 32, 11), *legs]


# Each is layers of shapes in one paint. Those under "marks" lie within the rest, and are not in the outline.
FIGURES: dict[str, dict[str, list[Shape]]] = {
    "boat": {
        "dark": [bar(50, 8, 50, 70, 4)],
        "light": [polygon(52, 10, 86, 62, 52, 62), polygon(48, 22, 48, 62, 20, 62)],
        "body": [polygon(4, 66, 96, 66, 80, 88, 16, 88)],
    },
    "airplane": {
        "body": [polygon(62, 48, 34, 12, 24, 12, 40, 48), polygon(62, 52, 34, 88, 24, 88, 40, 52),
                 polygon(20, 48, 8, 28, 2, 28, 6, 52)],
        "light": [oval(50, 50, 48, 9)],
        "dark marks": [box(x, 47, x + 4, 51) for x in range(30, 86, 9)],
    },
    "truck": {
        "light": [box(3, 22, 63, 66)],
        "body": [polygon(66, 38, 85, 38, 97, 54, 97, 72, 3, 72, 3, 65, 66, 65)],
        "dark": [oval(20, 74, 10), oval(80, 74, 10)],
        "glass marks": [polygon(72, 42, 84, 42, 91, 53, 72, 53)],
    },
    "dog": {
        "fur": [oval(44, 58, 28, 13), oval(74, 39, 14, 13), box(78, 38, 96, 49), bar(21, 54, 8, 30, 6),
                *(bar(x, 60, x, 82, 8) for x in (24, 35, 54, 65))],
        "dark": [oval(65, 39, 5, 12), oval(95, 40, 4)],
        "body marks": [bar(62, 49, 71, 55, 5)],
    },
    "zebra": {
        "light": _steed(),
        "dark": [bar(19, 44, 9, 64, 4), bar(55, 36, 69, 11, 5)],
        "dark marks": [*(bar(x, 37, x - 2, 60, 4.5) for x in range(26, 64, 9)), bar(62, 31, 73, 38, 4),
                       bar(67, 22, 78, 29, 4), oval(91, 30, 4)],
    },
    "horse": {
        "fur": _steed(),
        "dark": [polygon(21, 40, 8, 46, 3, 76, 15, 62), bar(54, 37, 69, 11, 7)],
    },
    "bird": {
        "dark": [bar(46, 66, 43, 90, 3), bar(56, 66, 59, 90, 3)],
        "gold": [polygon(80, 22, 98, 30, 80, 36)],
        "body": [oval(50, 52, 26, 19), oval(71, 29, 13), polygon(32, 44, 2, 62, 8, 72, 36, 66)],
        "dark marks": [polygon(60, 44, 52, 60, 26, 58), oval(75, 26, 2.5)],
    },
    "train": {
        "dark": [polygon(72, 20, 88, 20, 84, 44, 76, 44), *(oval(x, 74, 9) for x in (15, 35, 55, 75)),
                 polygon(86, 62, 99, 82, 84, 82)],
        "body": [box(5, 20, 36, 68), box(36, 42, 91, 68), box(1, 15, 41, 21), oval(54, 42, 7)],
        "glass marks": [box(12, 27, 29, 42)],
    },
    "bus": {
        "body": [polygon(2, 28, 92, 28, 98, 36, 98, 68, 2, 68)],
        "dark": [oval(22, 69, 9), oval(78, 69, 9)],
        "glass marks": [box(x, 34, x + 13, 48) for x in range(7, 92, 18)],
    },
    "motorcycle": {
        "dark": [oval(19, 66, 17), oval(81, 66, 17), bar(14, 40, 46, 43, 7), bar(56, 21, 70, 25, 4)],
        "light": [bar(67, 24, 81, 66, 5), box(38, 54, 60, 70)],
        "body": [oval(56, 44, 16, 10), bar(19, 64, 46, 46, 9)],
        "light marks": [oval(19, 66, 7), oval(81, 66, 7)],
    },
}  # fmt: skip
# The ranges of hue, saturation and value.
PAINTS = {
    "body": ((0, 1), (0.4, 0.9), (0.6, 1)),
    "fur": ((0.04, 0.11), (0.3, 0.8), (0.35, 0.9)),
    "light": ((0, 1), (0, 0.12), (0.8, 1)),
    "dark": ((0, 1), (0, 0.3), (0.05, 0.25)),
    "glass": ((0.52, 0.6), (0.15, 0.5), (0.8, 1)),
    "gold": ((0.08, 0.14), (0.8, 1), (0.9, 1)),
}


def pose(
    name: str, side: int, scale: float, chance: random.Random
) -> Iterator[tuple[list[float], Colour, bool]]:
    """Yields a figure's polygons, mirrored, stretched, turned and placed by chance in a photo.

    Each polygon comes with its colour, and with whether it belongs to the outline.
    """
    facing, height = chance.choice((-1, 1)), chance.uniform(0.85, 1.1)
    turn = cmath.rect(scale * side / 100, chance.uniform(-0.25, 0.25))
    play = 0.04 + (1 - scale) / 2
    centre = side * complex(0.5 + chance.uniform(-play, play), 0.5 + chance.uniform(-play, play))
    for layer, shapes in FIGURES[name].items():
        colour = mix(chance, *PAINTS[layer.removesuffix(" marks")])
        for shape in shapes:
            points = (centre + turn * complex(facing * (z.real - 50), height * (z.imag - 50)) for z in shape)
            yield [round(value) for z in points for value in (z.real, z.imag)], colour, "marks" not in layer


def objects() -> Coco:
    folder = _drawn_once(_draw_objects, PHOTOS_PER_CLASS)
    return Coco(folder, [ANNOTATIONS], [folder])


def scenes(names: Sequence[str]) -> Places:
    for name in names:
        if name not in PAINTERS:
            raise InputError(f"{unknown('stand-in scene', name, PAINTERS)} Or give places=DIR.")
    return find_places(_drawn_once(_draw_scenes, PICTURES_PER_SCENE), names)._replace(name="stand-in")


def _drawn_once(draw: Callable[[Path, int], None], count: int) -> Path:
    """Returns the folder that `draw` fills the first time. It appears whole or not at all."""
    folder = cache_entry("stand-ins-{}", draw.__name__, count)
    if not folder.is_dir():
        make_folder(folder.parent)
        try:
            with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
                draw(Path(scratch, "drawn"), count)
                Path(scratch, "drawn").rename(folder)
        except OSError as error:
            if not folder.is_dir():  # or else another process was quicker
                raise InputError(f"Cannot write {folder}: {error.strerror}.") from error
    return folder


def _draw_objects(folder: Path, count: int) -> None:
    for part in ("annotations", "drawn"):
        make_folder(folder / part)
    photos: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for category, name in enumerate(FIGURES):
        for number in range(count):
            chance, photo_id = random.Random(f"{name} {number}"), len(photos)
            photo = paint_clutter(SIDE, chance)
            # Some photos have a second, distant object, as COCO's do.
            distant = [0.2] if chance.random() < 0.1 else []
            for scale in [*distant, chance.uniform(0.75, 1.0)]:
                entry = {"id": len(annotations), "image_id": photo_id, "category_id": category}
                annotations.append(entry | _draw_figure(photo, name, scale, chance))
            photos.append(
                {"id": photo_id, "file_name": f"{name}-{number}.jpg", "height": SIDE, "width": SIDE}
            )
            photo.save(folder / "drawn" / photos[-1]["file_name"], quality=95)
    categories = [{"id": category, "name": name} for category, name in enumerate(FIGURES)]
    content = {"images": photos, "annotations": annotations, "categories": categories}
    (folder / ANNOTATIONS).write_text(json.dumps(content), encoding="utf-8")


def _draw_figure(photo: Image.Image, name: str, scale: float, chance: random.Random) -> dict[str, Any]:
    mask, outline = Image.new("1", photo.size), []
    on_photo, on_mask = ImageDraw.Draw(photo), ImageDraw.Draw(mask)
    for polygon, colour, is_outline in pose(name, SIDE, scale, chance):
        on_photo.polygon(polygon, colour)
        if is_outline:
            on_mask.polygon(polygon, 1)
            outline.append([value + 0.5 for value in polygon])  # COCO measures from a pixel's corner
    return {"segmentation": outline, "area": AREA_SCALE * int(np.asarray(mask).sum())}


def _draw_scenes(folder: Path, count: int) -> None:
    for name in PAINTERS:
        make_folder(scene_folder := folder / name[0] / name)
        for number in range(count):
            picture = paint_scene(name, SIDE, random.Random(f"{name} {number}"))
            picture.save(scene_folder / f"{number:08}.jpg", quality=95)
