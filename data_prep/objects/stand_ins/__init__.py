"""Drawn objects and scenes, for a machine without COCO and Places365.

They are written to the cache in those sets' own layouts, and read back by the same code.

Their areas are stated as in a photo of 640 by 480 pixels, so `min_area` keeps its meaning.
"""

import json
import random
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from data_prep.objects.cache import cache_entry
from data_prep.objects.coco import Coco
from data_prep.objects.places import Places, find_places
from data_prep.objects.stand_ins.figures import FIGURES, pose
from data_prep.objects.stand_ins.scenery import PAINTERS, paint_clutter, paint_scene
from data_prep.support.errors import InputError, unknown
from data_prep.support.files import make_folder

PHOTOS_PER_CLASS = 150
PICTURES_PER_SCENE = 60
SIDE = 96
# Areas are stated as in a photo of COCO's usual size, so that `min_area` means the same.
AREA_SCALE = 640 * 480 / SIDE**2
ANNOTATIONS = "annotations/instances_drawn.json"


def objects() -> Coco:
    folder = _drawn_once(_draw_objects, PHOTOS_PER_CLASS)
    return Coco(folder, [ANNOTATIONS], [folder])


def scenes(names: Sequence[str]) -> Places:
    for name in names:
        if name not in PAINTERS:
            raise InputError(f"{unknown('stand-in scene', name, PAINTERS)} Or give places=DIR.")
    return find_places(_drawn_once(_draw_scenes, PICTURES_PER_SCENE), names)._replace(name="stand-in")


def _drawn_once(draw: Callable[[Path, int], None], count: int) -> Path:
    """The folder appears whole or not at all."""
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
            for scale in [0.2] * (chance.random() < 0.1) + [chance.uniform(0.75, 1.0)]:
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
