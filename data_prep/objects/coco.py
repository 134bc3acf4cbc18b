"""COCO 2017 (Lin et al., 2014): finding or fetching its files, and cutting objects out of its photos.

Only the photos that a benchmark needs are downloaded.
"""

import json
import os
import shutil
import warnings
from array import array
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from filelock import FileLock
from PIL import Image
from torch import Tensor

from data_prep.decode import ImageNotes, UnreadableImageError, digest_of, open_rgb
from data_prep.download import download, fetch_unpacked
from data_prep.findings import Findings, Skipped
from data_prep.image_files import FORMAT, cache_entry, file_status, make_pictures
from data_prep.support.errors import InputError, printable, reading, unknown
from data_prep.support.files import cache_folder, data_folder, make_folder, user_path, write_atomically
from data_prep.support.progress import track

HOST = "http://images.cocodataset.org"
ARCHIVE = "annotations/annotations_trainval2017.zip"
ANNOTATION_FILES = ("annotations/instances_train2017.json", "annotations/instances_val2017.json")
CONNECTIONS = 8
STAND_INS = "objects=stand-in draws objects, and needs no files."
MARGIN = 0.05  # on each side of a cropped object, as a share of its longer side
Polygons = list[list[float]]  # each as x, y, x, y and so on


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
    outline: Polygons  # empty if none of them can be drawn

    @property
    def origin(self) -> str:
        return f"{printable(self.photo)} image={self.image_id} annotation={self.annotation_id}"


Annotations = tuple[list[Instance], int]  # and the number of photos, with objects of any category


def read_annotations(path: Path, classes: Sequence[str]) -> Annotations:
    """Returns these classes' objects in `instances_<part>.json`. Parsing it is slow, so they are cached."""
    kept = cache_entry("annotations-{}.json", path.absolute(), file_status(path), classes)
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(kept.read_bytes())
        return [Instance(*entry) for entry in stored["instances"]], stored["photo_count"]
    with reading(path, "Replace it with a whole copy of COCO's instance annotations."):
        content = json.loads(path.read_text(encoding="utf-8-sig"), object_hook=_compact)
        instances, count = _select(content, path.stem.removeprefix("instances_"), classes)
    write_atomically(
        kept, json.dumps({"format": FORMAT, "instances": instances, "photo_count": count}).encode()
    )
    return instances, count


def _compact(entry: dict[str, Any]) -> dict[str, Any]:
    """Shrinks each entry as it is parsed: in lists, COCO's millions of coordinates take gigabytes."""
    entry.pop("bbox", None)
    if isinstance(polygons := entry.get("segmentation"), list):
        with suppress(TypeError, OverflowError):  # left for `usable_polygons` to refuse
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
            outline=usable_polygons(entry.get("segmentation"), height, width),
        )

    wanted = (entry for entry in content["annotations"] if entry["category_id"] in labels)
    return [instance(entry) for entry in wanted], len(photos)


@dataclass(frozen=True)
class Coco:
    root: Path
    annotation_files: Sequence[str]  # from `root`
    folders: Sequence[Path]  # where train2017/ and val2017/ may be
    downloads: Path | None = None  # where missing photos are fetched to, if they may be

    def annotations(self, classes: Sequence[str]) -> Annotations:
        parts = [read_annotations(self.root / name, classes) for name in self.annotation_files]
        return [each for instances, _ in parts for each in instances], sum(count for _, count in parts)

    def photos(self, names: Iterable[str]) -> dict[str, Path]:
        paths = {name: self._locate(name) for name in sorted(set(names))}
        if self.downloads:
            _fetch_photos({name: path for name, path in paths.items() if not path.is_file()})
        return paths

    def _locate(self, name: str) -> Path:
        present = (folder / name for folder in self.folders if (folder / name).is_file())
        return next(present, (self.downloads or self.folders[0]) / name)


def find_coco(setting: str | None) -> Coco:
    downloads = cache_folder() / "coco"
    if setting is not None:
        roots = [user_path(setting)]
    else:
        data = data_folder()
        roots = [data / name for name in ("coco", "COCO", "coco2017", ".")] if data else []
    folders = [folder for root in roots for folder in (root, root / "images")]
    for root in roots:
        if files := [name for name in ANNOTATION_FILES if (root / name).is_file()]:
            return Coco(root, files, folders, downloads)
    if setting is not None:
        raise InputError(
            f"coco is {setting!r}, which has no {' or '.join(ANNOTATION_FILES)}. "
            "Name the folder that holds annotations/, or leave coco unset to have them downloaded."
        )
    _fetch_annotations(downloads)
    return Coco(downloads, ANNOTATION_FILES, folders, downloads)


def _url(name: str) -> str:
    return f"{(os.environ.get('EVIL_COCO_URL') or HOST).rstrip('/')}/{quote(name, errors='replace')}"


def _fetch_annotations(folder: Path) -> None:
    files, target = [folder / name for name in ANNOTATION_FILES], folder / "annotations"
    make_folder(folder)
    with FileLock(folder / ".lock"):  # or another process would delete the files under this one
        if not all(path.is_file() for path in files):
            shutil.rmtree(target, ignore_errors=True)
            advice = f"Unpack COCO's {Path(ARCHIVE).name} into $EVIL_DATA/coco, or give coco=DIR. {STAND_INS}"
            fetch_unpacked([_url(ARCHIVE)], target, advice)
            for unused in set(target.glob("*.json")) - set(files):  # captions and keypoints
                unused.unlink()


def _fetch_photos(missing: dict[str, Path]) -> None:
    advice = (
        f"{len(missing):,} of the needed photos were not on this machine. Run it again to go on, or put "
        f"them in train2017/ and val2017/ beside COCO's annotations/. {STAND_INS}"
    )
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        jobs = [
            pool.submit(download, [_url(name)], path, _check_photo, advice) for name, path in missing.items()
        ]
        for number in track("Fetching COCO's photos", 0, len(jobs), "photo", quiet=not jobs):
            jobs[number].result()
    finally:
        pool.shutdown(cancel_futures=True)  # without a network, fail once and not ten thousand times


def _check_photo(path: Path) -> None:
    try:
        open_rgb(path)
    except UnreadableImageError as error:
        raise ValueError(f"what came is not a whole photo ({error})") from error


def usable_polygons(segmentation: Any, height: int, width: int) -> Polygons:
    """Returns the polygons of an annotation that enclose something. COCO has other masks only for crowds."""

    def encloses_something(polygon: Sequence[float]) -> bool:
        # pycocotools takes two points for a box, and its memory grows with the length of the outline.
        reach = 2 * max(height, width)
        if len(polygon) < 6 or len(polygon) % 2 or not all(abs(value) <= reach for value in polygon):
            return False
        offsets = [(x - polygon[0], y - polygon[1]) for x, y in zip(polygon[::2], polygon[1::2], strict=True)]
        return any(x * next_y != y * next_x for (x, y), (next_x, next_y) in pairwise(offsets))

    with suppress(TypeError):
        return [list(polygon) for polygon in segmentation if encloses_something(polygon)]
    return []


def draw_mask(outline: Polygons, height: int, width: int) -> np.ndarray:
    """Returns an array that is 1 on the object and 0 elsewhere."""
    try:
        from pycocotools import mask
    except ImportError as error:
        raise InputError("Cutting out objects needs pycocotools. Run: pip install pycocotools") from error
    return mask.decode(mask.merge(mask.frPyObjects(outline, height, width)))


def cut(path: Path, instance: Instance, size: int, crop: bool) -> tuple[np.ndarray, ImageNotes]:
    """Returns a photo and its mask, squeezed to a square or, with `crop`, cut to one around the object."""
    photo, notes = open_rgb(path, upright=False)  # COCO's masks were drawn on the stored pixels
    if photo.size != (instance.width, instance.height):
        raise UnreadableImageError(
            f"it is {photo.width} x {photo.height}, but was annotated at {instance.width} x {instance.height}"
        )
    notes = notes._replace(digest=digest_of(photo.tobytes()))
    mask = Image.fromarray(255 * draw_mask(instance.outline, instance.height, instance.width))
    if crop and (box := mask.getbbox()):
        photo, mask = photo.crop(_square_around(*box)), mask.crop(_square_around(*box))
    layers = [np.asarray(layer.resize((size, size), Image.Resampling.BILINEAR)) for layer in (photo, mask)]
    return np.dstack(layers).transpose(2, 0, 1), notes


def cut_all(
    instances: Sequence[Instance], paths: Mapping[str, Path], size: int, crop: bool, findings: Findings
) -> tuple[Tensor, list[bool]]:
    """Returns pixels of shape (n, 4, size, size), whose last channel is the mask, and which are usable."""
    jobs = [(paths[instance.photo], instance, size, crop) for instance in instances]
    with warnings.catch_warnings():  # pycocotools calls NumPy in a way that is deprecated
        warnings.filterwarnings("ignore", category=DeprecationWarning, module="pycocotools")
        pixels, decoded = make_pictures("Cutting out objects", cut, jobs, (4, size, size))
    visible = pixels[:, 3].flatten(1).any(dim=1).tolist()
    first_with: dict[str, str] = {}
    fit, by_photo = [], {}
    for instance, notes, shows in zip(instances, decoded, visible, strict=True):
        by_photo[printable(instance.photo)] = notes
        is_copy = first_with.setdefault(notes.digest, instance.photo) != instance.photo
        if not notes.problem and (is_copy or not shows):
            reason = "in a copy of another photo" if shows else "an empty mask"
            findings.skipped.append(Skipped(instance.origin, reason))
        fit.append(bool(shows) and not is_copy)
    findings.add(sorted(by_photo.items()))
    return pixels, fit


def _square_around(left: int, top: int, right: int, bottom: int) -> tuple[int, int, int, int]:
    side = round((1 + 2 * MARGIN) * max(right - left, bottom - top))
    left, top = (left + right - side) // 2, (top + bottom - side) // 2
    return left, top, left + side, top + side
