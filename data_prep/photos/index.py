"""A listing with its files decoded and its names numbered: all that is known before it is split."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import torch

from data_prep.benchmark import Split
from data_prep.findings import BY_CLASS, Findings
from data_prep.photos import copies
from data_prep.photos.decode import Reading
from data_prep.photos.listing import OWN_SOURCES, Listing
from data_prep.photos.names import folded, index_names, printable
from data_prep.photos.scan import Scan
from data_prep.photos.stream import ImageFiles
from data_prep.support.errors import InputError, unknown
from data_prep.support.memory import require_memory
from data_prep.support.options import TRUTH, Bounds, ImageSize, Options, Seed, convert, option

Gigabytes = Annotated[float, Bounds("from 0 to 100,000", lambda value: 0 <= value <= 100_000)]
Edition = Annotated[int, Bounds("1 or 2", lambda value: value in (1, 2))]
NO_COLUMN = ("", "none")
SUBJECT_IN_PATH = re.compile(r"(?<![a-z])(patient|subject|participant|lesion|video|sub(?=-))[ _-]?0*(\d+)")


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

    @property
    def edition(self) -> int:
        """A published set keeps its publisher's splits, and the pixels that its results were made with."""
        return 1


@dataclass(frozen=True)
class OwnOptions(PhotoOptions):
    augment: Any = option(
        None, "shift, which is the default; domainbed, to crop, flip and recolour; or false"
    )
    subject_column: str | None = option(None, "The heading of what a split must not part, or none")
    scale: tuple[float, ...] | None = option(None, "Black and white in deep images; if unset, from training")
    preparation: Edition = option(2, "1 gives the splits, pixels and augmentation that older runs had")

    def __post_init__(self) -> None:
        if type(self.subject_column) is int:
            object.__setattr__(self, "subject_column", str(self.subject_column))
        super().__post_init__()
        if self.scale is not None and not (len(self.scale) == 2 and self.scale[0] < self.scale[1]):
            raise InputError(
                f"scale is the value of black and then of white, as in 0,4095, but got {self.scale}."
            )
        usual = "shift" if self.preparation > 1 else True
        word = str(usual if self.augment is None else self.augment).lower()
        if word not in TRUTH:
            word = convert("augment", word, Literal["shift", "domainbed", "true", "false"])
        object.__setattr__(self, "augment", word if word == "shift" else TRUTH.get(word, True))

    @property
    def edition(self) -> int:
        return self.preparation

    @property
    def finds_subjects(self) -> bool:
        return self.edition > 1 and (self.subject_column is None or self.names_subjects)

    @property
    def names_subjects(self) -> bool:
        return folded(self.subject_column or "") not in NO_COLUMN


class ImageIndex:
    def __init__(self, listing: Listing, options: PhotoOptions) -> None:
        rows = listing.rows.reset_index(drop=True)
        self.listing = listing
        self.scan = _scan(listing, options) if listing.pixels is None else listing.pixels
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
        self.subjects = ""
        self.rows = self.rows.assign(**self._belonging(rows.loc[self.rows.index], options))
        repeated = self.rows[self.rows.picture.duplicated(keep=False)]
        places = repeated.groupby("picture")[["domain", "split"]].transform("nunique").max(axis=1)
        spread = repeated[places > 1].groupby("picture", sort=False)
        duplicates = [[self.origins[row] for row in same.index] for _, same in spread]
        marked = self.rows[self.rows["split"] == "test"] if options.test_domain is None else self.rows[:0]
        self.findings = Findings(
            list(listing.skipped),
            duplicates=duplicates,
            groups=self.groups(marked) if len(marked) else self.groups(self.rows, "domain"),
            ignored_columns=listing.ignored_columns,
            group_names=group_names,
            subjects=self.subjects,
        )
        self.findings.add(zip(self.origins, self.scan.verdicts, strict=True))

    def _belonging(self, listed: pd.DataFrame, options: PhotoOptions) -> dict[str, np.ndarray]:
        """Numbers for the readable rows: copies share a `picture`, and what is not to be parted a `unit`."""
        rows, alone = self.rows, np.arange(len(self.rows))
        if not isinstance(options, OwnOptions) or options.edition == 1 or rows.empty:
            return {"picture": pd.factorize(rows.digest)[0], "unit": alone}
        kinds = (rows.label * len(self.domains) + rows.domain).to_numpy()
        picture = copies.pictures([self.scan.verdicts[row] for row in rows.index], kinds)
        names = [""] * len(rows)
        if "subject" in listed:
            names, self.subjects = list(listed.subject), self.listing.subject_name
        elif options.finds_subjects:
            names = [_subject_in_path(row) for row in listed.to_dict("records")]
            self.subjects = "the subject in a file's path" if any(names) else ""
        subject = pd.factorize(np.array([folded(name) or at for at, name in enumerate(names)], object))[0]
        firsts = [pd.Series(alone).groupby(key).transform("min") for key in (picture, subject)]
        return {
            "picture": picture,
            "unit": copies.connected(len(rows), np.tile(alone, 2), np.concatenate(firsts)),
        }

    def groups(self, tested: pd.DataFrame, *within: str) -> str:
        """What the groups of worst-group accuracy are, among the rows that may be `tested`."""
        if not (tested.groupby(["label", *within]).group.nunique() > 1).any():
            return BY_CLASS
        return f"class and {self.listing.group_name if 'group' in self.listing.rows else 'domain'}"

    def gather(self, rows: pd.DataFrame, streamed: bool) -> Split:
        columns = (rows.label, rows.domain, rows.group, rows.index)
        labels, domains, groups, sources = (torch.tensor(column.to_numpy(np.int64)) for column in columns)
        images = (
            self.scan.files[sources]
            if streamed and isinstance(self.scan, Scan)
            else self.scan.pixels(sources)
        )
        return Split(images, labels, domains, groups, sources)


def _subject_in_path(row: dict[str, str]) -> str:
    """As in `ill/patient07_3.png`. Each domain and split may number its own from 1."""
    found = SUBJECT_IN_PATH.search(row["path"].lower())
    if not found or found[1] in (row["label"] + row["domain"]).lower():
        return ""
    return f"{row['domain']}/{row.get('split')}/{found[1]} {found[2]}"


def _scan(listing: Listing, options: PhotoOptions) -> Scan:
    rows, size = listing.rows, options.image_size
    borders = {path: cut for name, cut in listing.borders.items() for path in rows.path[rows.domain == name]}
    lenient = listing.source not in OWN_SOURCES  # as DomainBed is, whose VLCS has truncated files
    paths = rows.path.to_numpy(dtype=object)
    files = ImageFiles(listing.root.absolute(), paths, size, borders, lenient, Reading(options.edition))
    if resident := files.shape.numel() <= options.memory_gb * 1e9:
        require_memory(files.shape.numel())
    return Scan(files, resident, listing.origin or listing.root)
