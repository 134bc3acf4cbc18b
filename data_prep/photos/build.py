"""From a listing of image files to a benchmark."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from data_prep.benchmark import Benchmark
from data_prep.dataset import Dataset
from data_prep.photos.columns import TABLE_OPTIONS
from data_prep.photos.concerns import concerns
from data_prep.photos.index import ImageIndex, PhotoOptions
from data_prep.photos.listing import SPLITS, Listing
from data_prep.photos.names import find_name, index_names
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
    rows = index.rows.assign(split=assign(index, test_domain, options))
    parts = {name: rows[rows["split"] == name] for name in SPLITS if (rows["split"] == name).any()}
    if parts["train"].label.nunique() < 2:
        raise InputError(
            f"The training images of {listing.name} are all of one class. Two or more are needed."
        )
    findings = replace(index.findings, groups=index.groups(parts["test"]))
    for concern in concerns(index, parts, groups_chosen=getattr(options, "group_column", None) is not None):
        warnings.warn(f"{listing.name}: {concern}", stacklevel=4)
    splits = {name: index.gather(part, streamed=not index.scan.resident) for name, part in parts.items()}
    left_out = None if test_domain is None else index.domains[test_domain]
    recorded = {name: value for name, value in asdict(options).items() if name not in CHANGE_NO_RESULT}
    recorded = {
        name: value for name, value in recorded.items() if name not in TABLE_OPTIONS or value is not None
    }
    unsplit = "with splits drawn by class" if is_drawn(index) else "with its own splits"
    tested = f"tested on {left_out}" if left_out else unsplit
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
        pixel_hash=hashlib.sha256("".join(rows.digest).encode()).hexdigest(),
    )
