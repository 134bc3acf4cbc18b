"""COCO 2017 (Lin et al., 2014): finding its files, and fetching only those that are missing and needed."""

import os
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from data_prep.archives import fetch_unpacked
from data_prep.download import download
from data_prep.objects.annotations import Annotations, read_annotations
from data_prep.photos.decode import UnreadableImageError, open_rgb
from data_prep.support.errors import InputError
from data_prep.support.files import cache_folder, data_folder, make_folder, user_path
from data_prep.support.progress import track

HOST = "http://images.cocodataset.org"
ARCHIVE = "annotations/annotations_trainval2017.zip"
ANNOTATION_FILES = ("annotations/instances_train2017.json", "annotations/instances_val2017.json")
CONNECTIONS = 8
STAND_INS = "objects=stand-in draws objects, and needs no files."


@dataclass(frozen=True)
class Coco:
    root: Path
    annotation_files: Sequence[str]  # from `root`
    folders: Sequence[Path]  # where train2017/ and val2017/ may be
    downloads: Path | None = None  # where missing photos are fetched to, if they may be

    def annotations(self, classes: Sequence[str]) -> Annotations:
        parts = [read_annotations(self.root / name, classes) for name in self.annotation_files]
        instances = [instance for part in parts for instance in part.instances]
        return Annotations(instances, sum(part.photo_count for part in parts))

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
