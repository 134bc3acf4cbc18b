"""ImageNet for training, with its variants as the test domains (EVIL's Table 6)."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from data_prep.dataset import DomainCount
from data_prep.findings import Skipped
from data_prep.photos.listing import Listing
from data_prep.photos.names import folded, index_names, printable
from data_prep.published.imagenet_variants import (
    VARIANTS,
    Labelled,
    label_of_synset,
    list_classes,
    list_variant,
    synsets,
)
from data_prep.published.metadata import read_columns
from data_prep.published.releases import FixedSplitOptions, Release
from data_prep.published.scores import VariantAccuracy
from data_prep.support.errors import InputError, reading
from data_prep.support.files import user_path
from data_prep.support.options import option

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


@dataclass(frozen=True)
class ImageNetOptions(FixedSplitOptions):
    variants: tuple[Variant, ...] = option(tuple(VARIANTS), "The test sets")
    train_domains: DomainCount | None = option(None, "Invent so many training domains, from the files' sizes")
    domain_file: str | None = option(None, "A CSV of path and domain for the training images, in their place")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.variants:
            raise InputError(f"variants is empty. Choose from: {', '.join(VARIANTS)}.")
        # One order, so that equal choices store equal.
        object.__setattr__(self, "variants", tuple(name for name in VARIANTS if name in self.variants))


def list_imagenet(options: ImageNetOptions) -> Listing:
    root = IMAGENET.locate(options.root)
    IMAGENET.require_folders(root / "train", root / "val")
    folders = _locate_variants(root, options)
    skipped: list[Skipped] = []
    tests, answers = [], {}
    for name, folder in folders.items():
        found, answers[name] = list_variant(name, folder, skipped)
        tests.append(_rows(found, name, "test"))
    val, train = (
        list_classes(root / part, part, label_of_synset(), IMAGENET, skipped) for part in ("val", "train")
    )
    for release, found in ((IMAGENET, train), (IMAGENET_VAL, val)):
        release.check_counts(len(found.paths), len(set(found.labels)))
    if options.domain_file is not None:
        table = user_path(options.domain_file)
        domains, source = _given_domains(table, train.paths), f"as {printable(table.name)} gives them"
    elif options.train_domains is not None:
        domains = _size_bands(root, train.paths, options.train_domains)
        source = f"{options.train_domains} equal bands of file size, as ImageNet has none of its own"
    else:
        domains, source = ["train"] * len(train.paths), "one for training, as ImageNet has none of its own"
    splits = _carve_validation(train.labels, options.data_seed)
    rows = pd.concat(
        [_rows(train, domains, splits), _rows(val, ID_TEST_DOMAIN, "id_test"), *tests], ignore_index=True
    )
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
    """All that are missing are named at once, and before the long listing of the training set."""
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
    names = synsets()
    labels = [names[label] for label in found.labels]
    return pd.DataFrame(
        {"path": found.paths, "label": labels, "domain": domain, "split": split}, dtype=object
    )


def _carve_validation(labels: Sequence[int], seed: int) -> list[str]:
    """DomainBed's fifth would be a quarter of a million images, so it is a fiftieth of each class."""
    generator = np.random.RandomState(seed)  # its stream is the same in every version of NumPy
    splits = ["train"] * len(labels)
    for members in pd.Series(labels).groupby(np.asarray(labels)).indices.values():
        count = max(len(members) // VALIDATION_ONE_IN, min(1, len(members) - 1))
        for row in generator.permutation(members)[:count]:
            splits[row] = "validation"
    return splits


def _size_bands(root: Path, paths: Sequence[str], count: int) -> list[str]:
    """A file's size follows its resolution and detail, and is known with no label and no decoding."""
    if count > len(paths):
        raise InputError(
            f"train_domains is {count}, but there are only {len(paths)} training images. Lower it."
        )

    def size(path: str) -> int:
        try:
            return os.stat(f"{root}/{path}").st_size  # noqa: PTH116 - pathlib takes thrice as long
        except OSError:  # it is listed later, with the other unreadable images
            return 0

    ranks = np.fromiter(map(size, paths), np.int64, len(paths)).argsort(kind="stable").argsort()
    names = [f"size-{band + 1}" for band in range(count)]
    return [names[band] for band in (ranks * count // len(paths)).tolist()]


def _given_domains(table: Path, paths: Sequence[str]) -> list[str]:
    """Matched by file name, which is unique in ImageNet, so that a path may start anywhere."""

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
