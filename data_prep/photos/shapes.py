"""What the names of folders and files say of the images in them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from data_prep.photos.columns import plain
from data_prep.photos.names import cased_letters, folded, spelt
from data_prep.photos.split_names import split_called, split_in

# Words that name no class: those of folders that only hold things, and those that cameras put in file names.
CONTAINERS = {
    "images",
    "image",
    "imgs",
    "img",
    "jpegimages",
    "jpg",
    "png",
    "data",
    "files",
    "photos",
    "pictures",
}
CAMERA_WORDS = {
    "dsc",
    "dscn",
    "dscf",
    "pxl",
    "gopr",
    "dji",
    "p",
    "pic",
    "photo",
    "frame",
    "screenshot",
    "scan",
}
NUMBERED_NAME = re.compile(
    r"(?P<before>.*?[^\W\d_])[\s_.(-]*\d+\)?|(?P<number>\d{1,3})[\s_.-]+\d+|\d+[\s_.-]+(?P<after>\D+)"
)


class Picture(NamedTuple):
    path: str
    folders: tuple[str, ...]  # those that may be its domain, split or class

    @property
    def subfolder(self) -> str:
        return self.folders[1] if len(self.folders) > 1 else ""


def by_top_folder(pictures: Iterable[Picture]) -> dict[str, list[Picture]]:
    """Without levels that say nothing, as in `amazon/images/mug` or `train/train/cat`. The root is ""."""
    tops = _grouped(pictures)
    while True:
        inner = {top: subfolders(pictures) for top, pictures in tops.items() if top}
        classes = {folded(name) for names in inner.values() if len(names) > 1 for name in names}
        shared = len({folded(name) for names in inner.values() for name in names}) == 1
        idle = {
            top
            for top, names in inner.items()
            if len(names) == 1
            and folded(name := min(names)) not in classes
            and (shared or plain(name) in (*CONTAINERS, plain(top)))
        }
        if idle:
            tops |= {top: [_without(each, 1) for each in tops[top]] for top in idle}
        elif len(inner) == 1 and inner[top := min(inner)] and _only_holds(top, tops[top]):
            tops = _grouped(_without(each, 0) for pictures in tops.values() for each in pictures)
        else:
            return tops


def inner_splits(pictures: Sequence[Picture]) -> tuple[list[Picture], dict[str, str]]:
    """The pictures without the level of their splits, as in `art/train/dog`, and each one's split by path.

    A folder that lies beside the splits and is none, such as `full`, is left out.
    """
    children = defaultdict(set)
    for each in pictures:
        for level in range(1, len(each.folders)):
            children[each.folders[:level]].add(each.folders[level])
    splits = {parent: {name: split_called(name) for name in names} for parent, names in children.items()}
    splits = {parent: of for parent, of in splits.items() if 2 * sum(map(bool, of.values())) > len(of)}
    if not {split for of in splits.values() for split in of.values() if split} > {"train"}:
        return list(pictures), {}
    kept, marks = [], {}
    for each in pictures:
        level = next((at for at in range(1, len(each.folders)) if each.folders[:at] in splits), None)
        if level is None:
            kept.append(each)
        elif split := splits[each.folders[:level]][each.folders[level]]:
            kept.append(_without(each, level))
            marks[each.path] = split
    return kept, marks


def domains_inside(tops: Mapping[str, list[Picture]], splits: Mapping[str, str]) -> list[Picture]:
    """The pictures of `train/art/dog` as those of `art/train/dog`."""
    return [
        Picture(each.path, (each.folders[1], splits[top], *each.folders[2:]))
        for top in splits
        for each in tops[top]
        if len(each.folders) > 2
    ]


def subfolders(pictures: Iterable[Picture]) -> set[str]:
    return {each.subfolder for each in pictures} - {""}


def with_class_folders(tops: dict[str, list[Picture]]) -> list[str]:
    """The top folders whose subfolders are classes. A class may have a few images in a subfolder."""
    inner = {top: names for top, pictures in tops.items() if (names := subfolders(pictures))}
    counts = Counter(folded(name) for names in inner.values() for name in names)
    mostly = any(2 * sum(len(each.folders) > 1 for each in tops[top]) > len(tops[top]) for top in inner)
    return list(inner) if mostly or sum(count > 1 for count in counts.values()) > 1 else []


def deeper_classes(pictures: Iterable[Picture]) -> list[str]:
    """The subfolders that all classes have, if there are several, as in `train/summer/cat`."""
    below = defaultdict(set)
    for each in pictures:
        below[each.folders[:2]].add(each.folders[2:3])
    shared = set.intersection(*below.values()) - {()} if below else set()
    return sorted(name for (name,) in shared) if len(shared) > 1 else []


def split_folders(tops: Iterable[str], nested: Sequence[str]) -> dict[str, str]:
    """The split of each top folder, if they are splits. One folder of unsorted images may lie beside them."""
    splits = {top: split_in(top) for top in tops if top}
    others = [top for top, split in splits.items() if not split]
    named = {top: split for top, split in splits.items() if split}
    several = len(set(named.values())) > 1 and len(others) <= 1 and not set(others) & set(nested)
    return named if "train" in named.values() and (several or not others) else {}


def classes_in_names(pictures: Sequence[Picture]) -> list[str]:
    """Each file's class, if all are named as `cat_12`, `cat.12`, `12_cat` or `3_12` are."""
    matches = [NUMBERED_NAME.fullmatch(PurePosixPath(each.path).stem) for each in pictures]
    labels = [match[match.lastindex or 0] for match in matches if match]
    kinds = {folded(label) for label in labels}
    if len(labels) < len(pictures) or not 2 <= len(kinds) <= len(labels) / 2:
        return []
    return [] if any(kind in CONTAINERS | CAMERA_WORDS or split_called(kind) for kind in kinds) else labels


def cased_folders(labels_by_parent: Iterable[Iterable[str]]) -> set[str]:
    """The classes, folded, that lie side by side in two cases: as single letters, or in every parent."""
    always: dict[str, bool] = {}
    letters: set[str] = set()
    for labels in map(set, labels_by_parent):
        letters |= cased_letters(labels)
        for name, count in Counter(map(folded, {spelt(label) for label in labels})).items():
            always[name] = always.get(name, True) and count > 1
    return letters | {name for name, everywhere in always.items() if everywhere}


def _only_holds(top: str, pictures: Sequence[Picture]) -> bool:
    """Whether a lone top folder can be passed over. With more levels it may as well be a domain."""
    return plain(top) in CONTAINERS or bool(split_in(top)) or all(len(each.folders) <= 2 for each in pictures)


def _without(picture: Picture, level: int) -> Picture:
    return Picture(picture.path, picture.folders[:level] + picture.folders[level + 1 :])


def _grouped(pictures: Iterable[Picture]) -> dict[str, list[Picture]]:
    tops = defaultdict(list)
    for each in pictures:
        tops[each.folders[0] if each.folders else ""].append(each)
    return dict(tops)
