"""From a listing of image files to a benchmark."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import pandas as pd

from data_prep.benchmark import Benchmark
from data_prep.dataset import Dataset
from data_prep.findings import first_few
from data_prep.photos.folder import MISPLACED
from data_prep.photos.index import ImageIndex, PhotoOptions
from data_prep.photos.listing import SPLITS, Listing
from data_prep.photos.names import find_name, folded, index_names, lookalikes
from data_prep.photos.splits import assign, choose_test_domain
from data_prep.photos.table import OTHER_SPLITS
from data_prep.support.errors import InputError

SPLIT_WORDS = {*SPLITS, *OTHER_SPLITS}
CHANGE_NO_RESULT = ("memory_gb", "root", "download")


def photo_dataset(options: type[PhotoOptions], listing: Callable[[Any], Listing]) -> Dataset:
    return Dataset(options, lambda chosen: build(listing(chosen), chosen), listing)


def build(listing: Listing, options: PhotoOptions) -> Benchmark:
    if options.test_domain is not None:  # a misspelling shows before the decoding, not after
        find_name("test domain", options.test_domain, index_names(listing.rows.domain)[0])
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
    for concern in _concerns(index, parts):
        warnings.warn(f"{listing.name}: {concern}", stacklevel=4)
    splits = {name: index.gather(part, streamed=not index.scan.resident) for name, part in parts.items()}
    left_out = None if test_domain is None else index.domains[test_domain]
    recorded = {name: value for name, value in asdict(options).items() if name not in CHANGE_NO_RESULT}
    tested = f"tested on {left_out}" if left_out else "with its own splits"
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
        findings=index.findings,
        origins=index.origins,
        pixel_hash=hashlib.sha256("".join(rows.digest).encode()).hexdigest(),
    )


def _concerns(index: ImageIndex, parts: dict[str, pd.DataFrame]) -> list[str]:
    """What would mislead a reader of the results."""
    concerns = [
        f"{' and '.join(map(repr, same))} count as different names. If they are one, rename them."
        for same in lookalikes(index.classes) + lookalikes(index.domains)
    ]
    for kind, names in (("classes", index.classes), ("domains", index.domains)):
        words = [name for name in names if folded(name) in SPLIT_WORDS]
        if len(words) > (1 if kind == "classes" else 2):  # train/ and test/ are fine as two domains
            concerns.append(
                f"its {kind} are called {', '.join(words)}, as splits are. A folder is read as "
                "domain/class/image; to keep your own splits, list the images in a CSV with a `split` column."
            )
    if unseen := sorted(set(parts["test"].label) - set(parts["train"].label)):
        lacking = first_few([repr(index.classes[label]) for label in unseen])
        concerns.append(f"no training image has the test's class {', '.join(lacking)}.")
    if leaked := int(parts["test"].digest.isin(parts["train"].digest).sum()):
        concerns.append(f"{leaked:,} of the test images are also training images. `evil inspect` lists them.")
    if misplaced := [entry.item for entry in index.findings.skipped if entry.reason == MISPLACED]:
        concerns.append(
            f"images outside domain/class/ are not used: {len(misplaced):,}, such as {misplaced[0]}."
        )
    if cut := index.findings.truncated:
        concerns.append(f"truncated images are used as far as they go: {len(cut):,}, such as {cut[0].item}.")
    return concerns
