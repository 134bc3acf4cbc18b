"""ImageNet for training, with its variants as the test domains (EVIL's Table 6)."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from data_prep.benchmark import Scoring, Split, accuracies
from data_prep.findings import Skipped
from data_prep.photos.listing import Listing, walk
from data_prep.photos.names import folded, index_names
from data_prep.published.releases import FixedSplitDownloadOptions, Release, read_columns
from data_prep.support.errors import InputError, printable, reading
from data_prep.support.files import user_path
from data_prep.support.options import DomainCount, option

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
Variant = Literal["v2", "r", "a", "sketch", "objectnet"]
VALIDATION_ONE_IN = 50
ID_TEST_DOMAIN = "val"

IMAGENET = Release(
    title="ImageNet",
    folders=("imagenet", "ILSVRC2012"),
    layout=(
        "train/ and val/, each with a folder of images for each class, named like n01443537, "
        "as torchvision.datasets.ImageNet makes them from the archives"
    ),
    page="https://image-net.org/challenges/LSVRC/2012/2012-downloads.php",
    images=1_281_167,
    classes=1000,
)
IMAGENET_VAL = replace(IMAGENET, title="ImageNet's val", images=50_000)
Labelled = dict[str, int]  # each image's path, and its place in `synsets()`


@cache
def synsets(subset: str = "") -> tuple[str, ...]:
    """Returns WordNet's ids of the classes in the order of pretrained heads, or those of `r` or `a`."""
    name = f"imagenet_{subset}_synsets.txt" if subset else "imagenet_synsets.txt"
    return tuple((files("timm.data") / "_info" / name).read_text(encoding="utf-8").split())


def label_of_synset(subset: str = "") -> dict[str, int]:
    chosen = set(synsets(subset))
    return {synset: label for label, synset in enumerate(synsets()) if synset in chosen}


def list_classes(
    folder: Path, prefix: str, label_of: Mapping[str, int], release: Release, skipped: list[Skipped]
) -> Labelled:
    """Returns the images in the class folders of `folder`, whose paths start with `prefix`."""
    found = {}
    for parts in walk(folder, skipped, parts=(prefix,)):
        if len(parts) < 3 or parts[1] not in label_of:
            problem = "lies in no class folder" if len(parts) < 3 else f"is not a class of {release.title}"
            raise InputError(f"{printable(folder / parts[1])} {problem}. {release.advice}")
        found["/".join(parts)] = label_of[parts[1]]
    return _counted(found, folder, release)


def _counted(found: Labelled, folder: Path, release: Release) -> Labelled:
    if not found:
        raise InputError(f"{folder} has no images of ImageNet's classes. {release.advice}")
    release.check_counts(len(found), len(set(found.values())))
    return found


def list_variant(name: str, folder: Path, skipped: list[Skipped]) -> tuple[Labelled, dict[int, int]]:
    """Returns a variant's images, and the classes that may be predicted with the label of each."""
    if name == "objectnet":
        return _list_objectnet(folder, skipped)
    label_of = label_of_synset(name if name in ("r", "a") else "")
    answers = {label: label for label in label_of.values()}
    if name == "v2":  # its folders are the labels as numbers, which do not sort as text
        label_of |= {str(label): label for label in answers}
    return list_classes(folder, folder.as_posix(), label_of, VARIANTS[name], skipped), answers


def _list_objectnet(folder: Path, skipped: list[Skipped]) -> tuple[Labelled, dict[int, int]]:
    """As `list_variant`. A class that spans several of ImageNet's takes the first, and any is right."""
    release, images = VARIANTS["objectnet"], folder / "images"
    shared = _objectnet_classes(folder / "mappings", release.advice)
    paths = list(walk(images, skipped, parts=(images.as_posix(),)))
    found = {"/".join(parts): min(shared[parts[1]]) for parts in paths if parts[1] in shared}
    others = {printable("/".join(parts[:2])) for parts in paths if parts[1] not in shared}
    skipped.extend(Skipped(item, "a class that ImageNet lacks") for item in sorted(others))
    answers = {label: min(labels) for labels in shared.values() for label in labels}
    return _counted(found, images, release), answers


def _objectnet_classes(mappings: Path, advice: str) -> dict[str, Sequence[int]]:
    """Returns ImageNet's labels for each folder that has any. ObjectNet gives them in WordNet's words."""
    from timm.data import ImageNetInfo

    describe = ImageNetInfo().label_name_to_description
    label_of = {describe(synset): label for label, synset in enumerate(synsets())}
    with reading(path := mappings / "objectnet_to_imagenet_1k.json", advice):
        described = {name: words.split("; ") for name, words in json.loads(path.read_bytes()).items()}
        if strangers := sorted({words for each in described.values() for words in each} - label_of.keys()):
            raise ValueError(f"{strangers[0]!r} is not a class of ImageNet")
    with reading(path := mappings / "folder_to_objectnet_label.json", advice):
        folder_of = {name: folder for folder, name in json.loads(path.read_bytes()).items()}
        return {folder_of[name]: [label_of[words] for words in each] for name, each in described.items()}


@dataclass(frozen=True)
class ImageNetOptions(FixedSplitDownloadOptions):
    variants: tuple[Variant, ...] = option(tuple(VARIANTS), "The test sets")
    train_domains: DomainCount | None = option(None, "Invent so many training domains, from the files' sizes")
    domain_file: str | None = option(None, "A CSV of path and domain for the training images, in their place")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.variants:
            raise InputError(f"variants is empty. Choose from: {', '.join(VARIANTS)}.")
        # One order, so that equal choices store equal.
        object.__setattr__(self, "variants", tuple(name for name in VARIANTS if name in self.variants))


@dataclass(frozen=True)
class VariantAccuracy(Scoring):
    """ImageNet's variants, some of which ask for a choice among fewer classes."""

    variants: Mapping[str, int]  # with their values of `Split.domains`
    # For each variant, the classes that may be predicted and the label that each counts as.
    answers: Mapping[str, Mapping[int, int]]

    def predictions(self, logits: Tensor, split: Split) -> Tensor:
        predictions = logits.argmax(1)
        for name, domain in self.variants.items():
            members = torch.nonzero(split.domains == domain)[:, 0]
            allowed, counts_as = torch.tensor(sorted(self.answers[name].items())).T
            if len(allowed) < logits.shape[1]:
                predictions[members] = counts_as[logits[members[:, None], allowed].argmax(1)]
        return predictions

    def metrics(self, predictions: Tensor, split: Split) -> dict[str, float]:
        each = accuracies(predictions == split.labels, split.domains, self.variants)
        return each | {"mean_variant_accuracy": sum(each.values()) / len(each)} if each else {}


def list_imagenet(options: ImageNetOptions) -> Listing:
    root = IMAGENET.locate(options.root)
    IMAGENET.require_folders(root / "train", root / "val")
    folders = _locate_variants(root, options)
    skipped: list[Skipped] = []
    tests, answers = [], {}
    for name, folder in folders.items():
        found, answers[name] = list_variant(name, folder.absolute(), skipped)
        tests.append(_rows(found, name, "test"))
    val = list_classes(root / "val", "val", label_of_synset(), IMAGENET_VAL, skipped)
    train = list_classes(root / "train", "train", label_of_synset(), IMAGENET, skipped)
    if options.domain_file is not None:
        table = user_path(options.domain_file)
        domains, source = _given_domains(table, list(train)), f"as {printable(table.name)} gives them"
    elif options.train_domains is not None:
        domains = _size_bands(root, list(train), options.train_domains)
        source = f"{options.train_domains} equal bands of file size, as ImageNet has none of its own"
    else:
        domains, source = ["train"] * len(train), "one for training, as ImageNet has none of its own"
    splits = _carve_validation(list(train.values()), options.data_seed)
    rows = pd.concat([_rows(train, domains, splits), _rows(val, ID_TEST_DOMAIN, "id_test"), *tests])
    domain_of = index_names(rows.domain)[1]
    return Listing(
        "imagenet",
        "ImageNet images",
        root,
        rows,
        skipped,
        classes=synsets(),
        scoring=VariantAccuracy({name: domain_of[name] for name in answers}, answers),
        note=f"Domains: {source}.",
        borders={"objectnet": 2},  # red, and added by its publisher
    )


def _locate_variants(root: Path, options: ImageNetOptions) -> dict[str, Path]:
    """Returns each variant's folder, or names all that are missing before the long listing starts."""
    folders: dict[str, Path] = {}
    problems = []
    for name in options.variants:
        try:
            folders[name] = VARIANTS[name].locate(None, options.download, near=(root, root.absolute().parent))
        except InputError as error:
            problems.append(str(error))
    if problems:
        fewer = f"Or test on fewer: variants={','.join(folders)}" if folders else "`variants` picks the sets."
        raise InputError("\n".join([*problems, fewer]))
    return folders


def _rows(found: Labelled, domain: str | Sequence[str], split: str | Sequence[str]) -> pd.DataFrame:
    labels = [synsets()[label] for label in found.values()]
    return pd.DataFrame({"path": [*found], "label": labels, "domain": domain, "split": split}, dtype=object)


def _carve_validation(labels: Sequence[int], seed: int) -> list[str]:
    """Returns each image's split. A fiftieth of each class validates, as a fifth would be too many."""
    generator = np.random.RandomState(seed)  # its stream is the same in every version of NumPy
    splits = ["train"] * len(labels)
    for members in pd.Series(labels).groupby(np.asarray(labels)).indices.values():
        count = max(len(members) // VALIDATION_ONE_IN, min(1, len(members) - 1))
        for row in generator.permutation(members)[:count]:
            splits[row] = "validation"
    return splits


def _size_bands(root: Path, paths: Sequence[str], count: int) -> list[str]:
    """Returns invented domains, by file size, which is known with no label and no decoding."""
    if count > len(paths):
        raise InputError(f"train_domains is {count}, but there are only {len(paths)} training images.")

    def size(path: str) -> int:
        try:
            return os.stat(f"{root}/{path}").st_size  # noqa: PTH116 - pathlib takes thrice as long
        except OSError:  # it is listed later, with the other unreadable images
            return 0

    ranks = np.fromiter(map(size, paths), np.int64, len(paths)).argsort(kind="stable").argsort()
    names = [f"size-{band + 1}" for band in range(count)]
    return [names[band] for band in (ranks * count // len(paths)).tolist()]


def _given_domains(table: Path, paths: Sequence[str]) -> list[str]:
    """Returns the domains that a table gives. ImageNet's file names are unique, so they are matched."""

    def file_name(path: str) -> str:
        return path.replace("\\", "/").rpartition("/")[2].strip()

    advice = "domain_file is a CSV with the columns path and domain, and a row for each training image."
    domain_of: dict[str, str] = {}
    with reading(table, advice):
        given = read_columns(table, ["path", "domain"])
        for path, domain in zip(given.path, given.domain, strict=True):
            if domain_of.setdefault(file_name(path), domain) != domain:
                raise ValueError(f"it gives two domains for {path}")
    domains = [domain_of.get(file_name(path), "").strip() for path in paths]
    if lacking := domains.count(""):
        first = printable(paths[domains.index("")])
        raise InputError(f"{table} has no domain for {lacking:,} of the images, such as {first}. {advice}")
    if taken := {folded(domain) for domain in set(domains)} & {ID_TEST_DOMAIN, *VARIANTS}:
        raise InputError(
            f"{table} has the domain {min(taken)!r}, which is the name of a test set. Rename it."
        )
    return domains
