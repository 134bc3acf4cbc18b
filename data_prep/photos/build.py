"""From a listing of image files to a benchmark."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from data_prep.benchmark import Benchmark
from data_prep.dataset import Dataset
from data_prep.photos import depth
from data_prep.photos.columns import TABLE_OPTIONS
from data_prep.photos.concerns import concerns
from data_prep.photos.decode import Reading
from data_prep.photos.index import ImageIndex, PhotoOptions
from data_prep.photos.listing import MEMORY, SPLITS, Listing
from data_prep.photos.names import find_name, index_names
from data_prep.photos.pixels import evident_scale, wrong_range
from data_prep.photos.splits import assign, choose_test_domain, is_drawn
from data_prep.support.errors import InputError

CHANGE_NO_RESULT = ("memory_gb", "root", "image_root", "download")


def photo_dataset(options: type[PhotoOptions], listing: Callable[[Any], Listing]) -> Dataset:
    return Dataset(options, lambda chosen: build(listing(chosen), chosen), listing)


def build(listing: Listing, options: PhotoOptions) -> Benchmark:
    if options.test_domain is not None and len(domains := index_names(listing.rows.domain)[0]) > 1:
        find_name("test domain", options.test_domain, domains)  # a misspelling shows before the decoding
    index = ImageIndex(listing, options)
    if not options.skip_unreadable:
        index.findings.refuse_unreadable(f"{len(listing.rows):,} images in {listing.root}")
    test_domain = choose_test_domain(index, options.test_domain)
    split, shared = assign(index, test_domain, options)
    rows = index.rows.assign(split=split)
    parts = {name: rows[rows["split"] == name] for name in SPLITS if (rows["split"] == name).any()}
    if parts["train"].label.nunique() < 2:
        raise InputError(
            f"The training images of {listing.name} are all of one class. Two or more are needed."
        )
    if options.edition > 1 and not parts["test"].label.isin(parts["train"].label).any():
        untrained = index.classes[parts["test"].label.iloc[0]]
        raise InputError(
            f"No class of the test images of {listing.name}, such as {untrained!r}, has training images. "
            "A folder is read as domain/class/image. If yours is class/patient/image "
            "or the like, list the images in a CSV with the columns path, label and subject."
        )
    if scale := _scale(index, parts["train"], getattr(options, "scale", None)):
        index.scan = index.scan.rescaled(scale)
    findings = index.findings = replace(index.findings, groups=index.groups(parts["test"]), left_out=shared)
    for concern in concerns(
        index, parts, scale, groups_chosen=getattr(options, "group_column", None) is not None
    ):
        warnings.warn(f"{listing.name}: {concern}", stacklevel=4)
    splits = {name: index.gather(part, streamed=not index.scan.resident) for name, part in parts.items()}
    left_out = None if test_domain is None else index.domains[test_domain]
    recorded = {name: value for name, value in asdict(options).items() if name not in CHANGE_NO_RESULT}
    recorded = {
        name: value for name, value in recorded.items() if name not in TABLE_OPTIONS or value is not None
    }
    unsplit = "with splits drawn by class" if is_drawn(index) else "with its own splits"
    tested = f"tested on {left_out}" if left_out else unsplit
    if index.subjects:
        tested += f"; images with the same {index.subjects} stay together"
    digests = "".join(index.scan.verdicts[row].digest for row in rows.index)
    return Benchmark(
        name=listing.name,
        options=recorded | {"test_domain": left_out},
        source=listing.source,
        recipe=f"{len(index.classes)} classes at {options.image_size} px; {tested}. {listing.note}".strip(),
        classes=index.classes,
        domains=index.domains,
        train=splits.pop("train"),
        validation=splits.pop("validation"),
        test=splits.pop("test"),
        has_shortcut=False,
        kind="photos",
        augment=options.augment,
        further=splits,
        scoring=listing.scoring,
        findings=findings,
        origins=index.origins if listing.pixels is None else (),
        pixel_hash=hashlib.sha256(digests.encode()).hexdigest(),
        reading=Reading(getattr(options, "preparation", 2), scale),
    )


def _scale(index: ImageIndex, training: pd.DataFrame, given: depth.Scale | None) -> depth.Scale | None:
    """Of the images with more than eight bits, if there are any. The test images have no say in it."""
    verdicts = index.scan.verdicts
    if given and any(verdict.levels for verdict in verdicts):
        return given
    if trained := [verdicts[row].levels for row in training.index if verdicts[row].levels]:
        if (levels := depth.joined(trained)).normalised and index.listing.source == MEMORY:
            raise wrong_range(levels)
        return depth.fitted_scale(levels)
    others = [verdict.levels for verdict in verdicts if verdict.levels]
    return evident_scale(depth.joined(others)) if others else None
