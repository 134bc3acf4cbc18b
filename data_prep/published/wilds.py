"""iWildCam and FMoW from the files of WILDS (Koh et al., 2021), with its official splits."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from data_prep.benchmark import Scoring, Split, accuracies
from data_prep.photos.listing import Listing
from data_prep.photos.names import index_names
from data_prep.published.releases import FixedSplitDownloadOptions, Release, read_columns
from data_prep.support.errors import InputError, reading
from data_prep.support.options import DomainCount, option

OUR_SPLITS = {
    "train": "train",
    "id_val": "validation",
    "id_test": "id_test",
    "val": "ood_validation",
    "test": "test",
}
OOD_VALIDATION_FROM, TEST_FROM = 2013, 2016  # FMoW's years
NO_REGION = "Other"
BUNDLE = "https://worksheets.codalab.org/rest/bundles/{}/contents/blob/"
COPY = "https://huggingface.co/datasets/pangwei/wilds-{} (a copy; the publisher's server is reported down)"

IWILDCAM = Release(
    title="iWildCam",
    folders=("iwildcam_v2.0",),
    layout="version 2.0's metadata.csv and train/, unpacked from iwildcam_v2.0.tar.gz",
    page=COPY.format("iwildcam"),
    images=203_029,
    classes=182,
    archives=(BUNDLE.format("0x6313da2b204647e79a14b468131fcd64"),),
)
FMOW = Release(
    title="FMoW",
    folders=("fmow_v1.1",),
    layout="version 1.1's rgb_metadata.csv, country_code_mapping.csv and images/, from fmow_v1.1.tar.gz",
    page=COPY.format("fmow"),
    images=141_696,  # in the five splits
    classes=62,
    archives=(BUNDLE.format("0xaec91eb7c9d548ebb15e1b5e60f966ab"),),
)


@dataclass(frozen=True)
class WildsOptions(FixedSplitDownloadOptions):
    train_domains: DomainCount = option(4, "How many domains the training cameras or years are pooled into")


class MacroF1(Scoring):
    """As in WILDS, the mean is over the classes that the split has, whatever else is predicted."""

    def metrics(self, predictions: Tensor, split: Split) -> dict[str, float]:
        labels = split.labels
        size = int(torch.cat([labels, predictions]).max()) + 1
        actual, predicted, right = (
            classes.bincount(minlength=size).double()
            for classes in (labels, predictions, labels[predictions == labels])
        )
        return {"macro_f1": (2 * right / (actual + predicted))[actual > 0].mean().item()}


@dataclass(frozen=True)
class WorstRegion(Scoring):
    regions: Mapping[str, int]  # those that count, with their values of `Split.attributes`

    def metrics(self, predictions: Tensor, split: Split) -> dict[str, float]:
        each = accuracies(predictions == split.labels, split.attributes, self.regions)
        return each | {"worst_region_accuracy": min(each.values())} if each else {}


def list_iwildcam(options: WildsOptions) -> Listing:
    root = IWILDCAM.locate(options.root, options.download)
    with reading(path := root / "metadata.csv", IWILDCAM.advice):
        table = read_columns(path, ["split", "filename", "y", "location_remapped"])
        splits, labels, cameras = _our_splits(table.split), table.y.map(int), table.location_remapped.map(int)
    IWILDCAM.require_folders(root / "train")
    species = _species(root / "categories.csv", sorted(labels.unique()))
    IWILDCAM.check_counts(len(table), len(species))
    rows = {
        "path": "train/" + table.filename,
        "label": labels.map(species),
        "domain": _pool(cameras, splits, options.train_domains, "cameras"),
        "group": cameras.map(str),
        "split": splits,
    }
    return Listing(
        "iwildcam",
        "iWildCam images of WILDS",
        root,
        pd.DataFrame(rows, dtype=object),
        classes=list(species.values()),
        scoring=MacroF1(),
        note=f"Domains: the training cameras, in {options.train_domains} pools of similar size.",
    )


def list_fmow(options: WildsOptions) -> Listing:
    root = FMOW.locate(options.root, options.download)
    with reading(path := root / "country_code_mapping.csv", FMOW.advice):
        countries = read_columns(path, ["alpha-3", "region"])
        region_of = dict(zip(countries["alpha-3"], countries.region, strict=True))
    with reading(path := root / "rgb_metadata.csv", FMOW.advice):
        table = read_columns(path, ["split", "category", "country_code", "timestamp"])
        years = pd.to_datetime(table.timestamp, format="ISO8601", utc=True).dt.year.astype(int)
        splits = _our_splits(_split_by_time(table.split, years))
    FMOW.require_folders(root / "images")
    # Files are numbered by row, and the unused and the sequestered rows count too.
    used, classes = table.loc[splits.index], sorted(table.category.unique())
    FMOW.check_counts(len(used), len(classes))
    regions = used.country_code.map(lambda code: region_of.get(code) or NO_REGION)
    rows = {
        "path": [f"images/rgb_img_{row}.png" for row in used.index],
        "label": used.category,
        "domain": _pool(years[used.index], splits, options.train_domains, "years"),
        "group": regions,
        "split": splits,
    }
    return Listing(
        "fmow",
        "FMoW images of WILDS",
        root,
        pd.DataFrame(rows, dtype=object),
        classes=classes,
        scoring=WorstRegion(
            {name: at for at, name in enumerate(index_names(regions)[0]) if name != NO_REGION}
        ),
        note=f"Domains: the training years, in {options.train_domains} pools of similar size.",
    )


def _split_by_time(original: pd.Series, years: pd.Series) -> pd.Series:
    """Returns WILDS's split of each FMoW row that is in one."""
    early, late = years < OOD_VALIDATION_FROM, years >= TEST_FROM
    members = {
        "train": early & (original == "train"),
        "id_val": early & (original == "val"),
        "id_test": early & (original == "test"),
        "val": ~early & ~late & (original == "val"),
        "test": late & (original == "test"),
    }
    splits = pd.Series(np.select(list(members.values()), list(members), ""), original.index)
    return splits[splits != ""]


def _our_splits(theirs: pd.Series) -> pd.Series:
    """Returns our names for WILDS's splits. All five must be there, or one would be drawn in its place."""
    found = set(theirs)
    if found != OUR_SPLITS.keys():
        raise ValueError(f"its splits are {sorted(found)}, not {sorted(OUR_SPLITS)}")
    return theirs.map(OUR_SPLITS)


def _pool(sources: pd.Series, splits: pd.Series, count: int, kind: str) -> pd.Series:
    """Returns each row's domain. Largest first, a source joins the pool with the fewest training images."""
    familiar = ~splits.isin(["ood_validation", "test"])
    sizes = (splits[familiar] == "train").groupby(sources[familiar]).sum()
    if (available := int((sizes > 0).sum())) < count:
        raise InputError(
            f"train_domains is {count}, but only {available} {kind} have training images. Lower it."
        )
    totals, pool_of = [0] * count, {}
    for source, size in sizes.sort_values(ascending=False, kind="stable").items():
        pool = totals.index(min(totals))
        totals[pool] += size
        pool_of[source] = f"{kind}-{pool + 1}"
    return sources.map(pool_of).where(familiar, splits)


def _species(path: Path, labels: list[int]) -> dict[int, str]:
    """Returns the name of each label. WILDS itself needs no names, so a copy may lack them."""
    if not path.exists():
        return {label: str(label) for label in labels}
    with reading(path, IWILDCAM.advice):
        table = read_columns(path, ["y", "name"])
        name_of = dict(zip(table.y.map(int), table.name, strict=True))
        names = [name_of[label] for label in labels]
    return {
        label: name if names.count(name) == 1 else f"{name} ({label})"
        for label, name in zip(labels, names, strict=True)
    }
