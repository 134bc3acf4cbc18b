"""Reading COCO's instance annotations, of which a benchmark needs a small part."""

import json
from array import array
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from data_prep.objects.cache import cache_entry
from data_prep.objects.masks import Outline, usable_outline
from data_prep.photos.names import printable
from data_prep.photos.shards import FORMAT, file_status
from data_prep.support.errors import reading, unknown
from data_prep.support.files import write_atomically


class Instance(NamedTuple):
    """One annotated object."""

    photo: str  # as in train2017/000000000034.jpg
    image_id: int
    annotation_id: int
    label: int
    height: int
    width: int
    area: float
    crowd: bool
    outline: Outline | None  # None if degenerate

    @property
    def origin(self) -> str:
        return f"{printable(self.photo)} image={self.image_id} annotation={self.annotation_id}"


class Annotations(NamedTuple):
    instances: list[Instance]
    photo_count: int  # with objects of any category


def read_annotations(path: Path, classes: Sequence[str]) -> Annotations:
    """From `instances_<part>.json`. Parsing all of it is slow, so what the classes need is cached."""
    kept = cache_entry("annotations-{}.json", path.absolute(), file_status(path), classes)
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(kept.read_bytes())
        return Annotations([Instance(*entry) for entry in stored["instances"]], stored["photo_count"])
    with reading(path, "Replace it with a whole copy of COCO's instance annotations."):
        content = json.loads(path.read_text(encoding="utf-8-sig"), object_hook=_compact)
        found = _select(content, path.stem.removeprefix("instances_"), classes)
    write_atomically(kept, json.dumps({"format": FORMAT, **found._asdict()}).encode())
    return found


def _compact(entry: dict[str, Any]) -> dict[str, Any]:
    """Called as each entry is parsed: in lists, COCO's tens of millions of coordinates take gigabytes."""
    entry.pop("bbox", None)
    if isinstance(polygons := entry.get("segmentation"), list):
        with suppress(TypeError, OverflowError):  # left for `usable_outline` to refuse
            entry["segmentation"] = [array("d", polygon) for polygon in polygons]
    return entry


def _select(content: dict[str, Any], part: str, classes: Sequence[str]) -> Annotations:
    categories = {category["name"].lower(): category["id"] for category in content["categories"]}
    for name in classes:
        if name not in categories:
            raise unknown("class", name, categories)
    labels = {categories[name]: label for label, name in enumerate(classes)}
    photos = {photo["id"]: photo for photo in content["images"]}

    def instance(entry: dict[str, Any]) -> Instance:
        photo = photos[entry["image_id"]]
        height, width = int(photo["height"]), int(photo["width"])
        return Instance(
            photo=f"{part}/{Path(photo['file_name']).name}",
            image_id=int(photo["id"]),
            annotation_id=int(entry["id"]),
            label=labels[entry["category_id"]],
            height=height,
            width=width,
            area=float(entry["area"]),
            crowd=bool(entry.get("iscrowd")),
            outline=usable_outline(entry.get("segmentation"), height, width),
        )

    wanted = (entry for entry in content["annotations"] if entry["category_id"] in labels)
    return Annotations([instance(entry) for entry in wanted], len(photos))
