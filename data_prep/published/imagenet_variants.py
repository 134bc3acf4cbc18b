"""ImageNet's classes, and the test sets that were collected for them."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from data_prep.findings import Skipped
from data_prep.photos.folder import walk
from data_prep.photos.names import printable
from data_prep.published.metadata import read_json
from data_prep.published.releases import Release
from data_prep.support.errors import InputError, reading

BY_SYNSET = "a folder of images for each class, named like n01443537"
BERKELEY = "https://people.eecs.berkeley.edu/~hendrycks"
VARIANTS = {
    "v2": Release(
        title="ImageNetV2",
        folders=("imagenetv2-matched-frequency-format-val", "ImageNetV2-matched-frequency"),
        layout="the matched-frequency version's folders of images, named 0 to 999",
        page="https://github.com/modestyachts/ImageNetV2",
        images=10_000,
        classes=1000,
        archives=(
            "https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/main/imagenetv2-matched-frequency.tar.gz",
        ),
    ),
    "r": Release(
        title="ImageNet-R",
        folders=("imagenet-r",),
        layout=BY_SYNSET,
        page="https://github.com/hendrycks/imagenet-r",
        images=30_000,
        classes=200,
        archives=(f"{BERKELEY}/imagenet-r.tar",),
    ),
    "a": Release(
        title="ImageNet-A",
        folders=("imagenet-a",),
        layout=BY_SYNSET,
        page="https://github.com/hendrycks/natural-adv-examples",
        images=7_500,
        classes=200,
        archives=(f"{BERKELEY}/imagenet-a.tar",),
    ),
    "sketch": Release(
        title="ImageNet-Sketch",
        folders=("imagenet-sketch/sketch", "imagenet-sketch", "sketch"),
        layout=BY_SYNSET,
        page="https://github.com/HaohanWang/ImageNet-Sketch",
        images=50_889,
        classes=1000,
    ),
    "objectnet": Release(
        title="ObjectNet",
        folders=("objectnet-1.0",),
        layout="images/ and mappings/",
        page="https://objectnet.dev/download.html",
        images=18_574,  # of the classes that ImageNet has too
        classes=113,
    ),
}


class Labelled(NamedTuple):
    paths: list[str]
    labels: list[int]  # places in `synsets()`


@cache
def synsets(subset: str = "") -> tuple[str, ...]:
    """WordNet's ids of the classes, in the order of every pretrained head; or those of variant `r` or `a`."""
    name = f"imagenet_{subset}_synsets.txt" if subset else "imagenet_synsets.txt"
    return tuple((files("timm.data") / "_info" / name).read_text(encoding="utf-8").split())


def label_of_synset(subset: str = "") -> dict[str, int]:
    chosen = set(synsets(subset))
    return {synset: label for label, synset in enumerate(synsets()) if synset in chosen}


def list_classes(
    folder: Path, prefix: str, label_of: Mapping[str, int], release: Release, skipped: list[Skipped]
) -> Labelled:
    """The images in the class folders of `folder`, whose paths start with `prefix`."""
    found = Labelled([], [])
    for parts in walk(folder, skipped, parts=(prefix,)):
        if len(parts) < 3 or parts[1] not in label_of:
            problem = "lies in no class folder" if len(parts) < 3 else f"is not a class of {release.title}"
            raise InputError(f"{printable(folder / parts[1])} {problem}. {release.advice}")
        found.paths.append("/".join(parts))
        found.labels.append(label_of[parts[1]])
    if not found.paths:
        raise InputError(f"{folder} has no images. {release.advice}")
    return found


def list_variant(name: str, folder: Path, skipped: list[Skipped]) -> tuple[Labelled, dict[int, int]]:
    """Its images, by their whole paths; and the classes that may be predicted, with the label of each."""
    release, folder = VARIANTS[name], folder.absolute()
    if name == "objectnet":
        found, answers = _list_objectnet(folder, skipped)
    else:
        label_of = label_of_synset(name if name in ("r", "a") else "")
        answers = {label: label for label in label_of.values()}
        if name == "v2":  # its folders are the labels as numbers, which do not sort as text
            label_of |= {str(label): label for label in answers}
        found = list_classes(folder, folder.as_posix(), label_of, release, skipped)
    release.check_counts(len(found.paths), len(set(found.labels)))
    return found, answers


def _list_objectnet(folder: Path, skipped: list[Skipped]) -> tuple[Labelled, dict[int, int]]:
    """A class that spans several of ImageNet's takes the first as its label, and any of them is right."""
    release, found = VARIANTS["objectnet"], Labelled([], [])
    shared = _objectnet_classes(folder / "mappings", release.advice)
    left_out = set()
    for parts in walk(folder / "images", skipped, parts=((folder / "images").as_posix(),)):
        if parts[1] in shared:
            found.paths.append("/".join(parts))
            found.labels.append(min(shared[parts[1]]))
        else:
            left_out.add(printable("/".join(parts[:2])))
    if not found.paths:
        raise InputError(f"{folder / 'images'} has no images of ImageNet's classes. {release.advice}")
    skipped.extend(Skipped(item, "a class that ImageNet lacks") for item in sorted(left_out))
    return found, {label: min(labels) for labels in shared.values() for label in labels}


def _objectnet_classes(mappings: Path, advice: str) -> dict[str, Sequence[int]]:
    """ImageNet's labels for each folder that has any. ObjectNet gives them in WordNet's words."""
    from timm.data import ImageNetInfo

    describe = ImageNetInfo().label_name_to_description
    label_of = {describe(synset): label for label, synset in enumerate(synsets())}
    with reading(path := mappings / "objectnet_to_imagenet_1k.json", advice):
        described = {name: words.split("; ") for name, words in read_json(path).items()}
        if strangers := sorted({words for each in described.values() for words in each} - label_of.keys()):
            raise ValueError(f"{strangers[0]!r} is not a class of ImageNet")
    with reading(path := mappings / "folder_to_objectnet_label.json", advice):
        folder_of = {name: folder for folder, name in read_json(path).items()}
        return {folder_of[name]: [label_of[words] for words in each] for name, each in described.items()}
