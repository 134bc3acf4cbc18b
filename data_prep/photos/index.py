"""A listing with its files decoded and its names numbered: all that is known before it is split."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
import torch

from data_prep.benchmark import Split
from data_prep.findings import BY_CLASS, Findings
from data_prep.photos.listing import OWN_SOURCES, Listing
from data_prep.photos.names import index_names, printable
from data_prep.photos.scan import Held, Scan
from data_prep.photos.stream import ImageFiles
from data_prep.support.errors import unknown
from data_prep.support.memory import require_memory
from data_prep.support.options import Bounds, ImageSize, Options, Seed, option

Gigabytes = Annotated[float, Bounds("from 0 to 100,000", lambda value: 0 <= value <= 100_000)]


@dataclass(frozen=True)
class PhotoOptions(Options):
    image_size: ImageSize = option(64, "Side of the square that images are resized to")
    test_domain: str | None = option(None, "The domain left out; if unset, `test` or else the last by name")
    augment: bool = option(True, "Crop, flip and recolour the training images, as DomainBed does")
    skip_unreadable: bool = option(False, "Leave out unreadable images, and record them in each run")
    data_seed: Seed = option(0, "Seed of the validation split")
    memory_gb: Gigabytes = option(1.6, "A set that is larger when decoded is read from its files as needed")

    def __post_init__(self) -> None:
        if isinstance(self.test_domain, int):  # domains are often years or numbered sites
            object.__setattr__(self, "test_domain", str(self.test_domain))
        super().__post_init__()


class ImageIndex:
    def __init__(self, listing: Listing, options: PhotoOptions) -> None:
        rows = listing.rows.reset_index(drop=True)
        self.listing = listing
        self.scan = _scan(listing, options) if listing.pixels is None else Held(listing.pixels)
        self.origins = [printable(path) for path in rows.path]

        # One numbering for all domains, so that a class that one of them lacks shifts no label.
        self.classes, label_of = index_names(rows.label, listing.cased)
        if listing.classes is not None:
            self.classes = tuple(listing.classes)
            position = {name: index for index, name in enumerate(self.classes)}
            if strangers := sorted(label_of.keys() - position.keys()):
                raise unknown("class", strangers[0], self.classes)
            label_of = position
        self.domains, domain_of = index_names(rows.domain)
        groups = rows["group" if "group" in rows else "domain"]
        group_names, group_of = index_names(groups)
        self.listed = pd.DataFrame(
            {
                "label": [label_of[name] for name in rows.label],
                "domain": [domain_of[name] for name in rows.domain],
                "group": [group_of[name] for name in groups],
                "split": rows.get("split", ""),
                "digest": [verdict.digest for verdict in self.scan.verdicts],
            }
        )
        self.rows = self.listed[self.listed.digest != ""]  # the readable ones, by their place in the listing
        copies = self.rows[self.rows.digest.duplicated(keep=False)].groupby("digest", sort=False)
        duplicates = [
            [self.origins[row] for row in same.index]
            for _, same in copies
            if same.domain.nunique() > 1 or same["split"].nunique() > 1
        ]
        marked = self.rows[self.rows["split"] == "test"] if options.test_domain is None else self.rows[:0]
        self.findings = Findings(
            list(listing.skipped),
            duplicates=duplicates,
            groups=self.groups(marked) if len(marked) else self.groups(self.rows, "domain"),
            ignored_columns=listing.ignored_columns,
            group_names=group_names,
        )
        self.findings.add(zip(self.origins, self.scan.verdicts, strict=True))

    def groups(self, tested: pd.DataFrame, *within: str) -> str:
        """What the groups of worst-group accuracy are, among the rows that may be `tested`."""
        if not (tested.groupby(["label", *within]).group.nunique() > 1).any():
            return BY_CLASS
        return f"class and {self.listing.group_name if 'group' in self.listing.rows else 'domain'}"

    def gather(self, rows: pd.DataFrame, streamed: bool) -> Split:
        columns = (rows.label, rows.domain, rows.group, rows.index)
        labels, domains, groups, sources = (torch.tensor(column.to_numpy(np.int64)) for column in columns)
        images = self.scan.files[sources] if streamed else self.scan.pixels(sources)
        return Split(images, labels, domains, groups, sources)


def _scan(listing: Listing, options: PhotoOptions) -> Scan:
    rows, size = listing.rows, options.image_size
    borders = {path: cut for name, cut in listing.borders.items() for path in rows.path[rows.domain == name]}
    lenient = listing.source not in OWN_SOURCES  # as DomainBed is, whose VLCS has truncated files
    files = ImageFiles(listing.root.absolute(), rows.path.to_numpy(dtype=object), size, borders, lenient)
    if resident := files.shape.numel() <= options.memory_gb * 1e9:
        require_memory(files.shape.numel())
    return Scan(files, resident, listing.origin or listing.root)
