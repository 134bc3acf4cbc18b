"""Two sets of photographs with a shortcut.

Style bias is a task like Waterbirds, made from PACS: one class is mostly lifelike, and the other mostly
drawn. Biased Action Recognition (Nam et al., 2020) trains on actions in their usual places, and tests in
unusual ones.
"""

import random
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from data_prep.bias import Ratios, describe_ratios, domain_names
from data_prep.findings import Skipped
from data_prep.photos.listing import Listing, as_rows
from data_prep.published.domainbed import PACS, SUFFIXES
from data_prep.published.releases import FixedSplitDownloadOptions, FixedSplitOptions, Release
from data_prep.support.errors import InputError, printable
from data_prep.support.options import ImageCount, Seed, option, refuse_unknown

# Groups are numbered by name, so in this order style k is the usual one of class k.
STYLES = {"art or photo": ("art_painting", "photo"), "cartoon or sketch": ("cartoon", "sketch")}


@dataclass(frozen=True)
class StyleBiasOptions(FixedSplitOptions):
    lifelike: tuple[str, ...] = option(("dog", "horse"), "PACS's classes that make up the lifelike class")
    drawn: tuple[str, ...] = option(("elephant", "giraffe"), "And those that make up the drawn class")
    bias: Ratios = option(
        (0.95, 0.85, 0.0), "Share of each domain given its class's style; the rest has both styles equally"
    )
    train_per_class: ImageCount = option(700, "Training images of a class, over all training domains")
    validation_per_class: ImageCount = option(100, "Validation images of a class, with the training bias")
    test_per_class: ImageCount = option(400, "Test images of a class")
    data_seed: Seed = option(0, "Seed of the choice of images")

    def __post_init__(self) -> None:
        super().__post_init__()
        for side in ("lifelike", "drawn"):
            names = sorted({name.strip().lower() for name in getattr(self, side)})
            object.__setattr__(self, side, tuple(names))
        if not self.lifelike or not self.drawn or set(self.lifelike) & set(self.drawn):
            raise InputError(
                "lifelike and drawn must each name classes of their own, as in lifelike=dog,horse "
                "drawn=elephant,giraffe."
            )


def wanted(options: StyleBiasOptions, usual: bool) -> dict[tuple[str, str], int]:
    """Returns how many images each split and domain takes of a class, in its usual style or in the other."""
    *training, test = zip(domain_names(options.bias), options.bias, strict=True)
    counts = {}
    # The test comes first, so that its images do not depend on the training bias.
    for split, total, domains in (
        ("test", options.test_per_class, [test]),
        ("validation", options.validation_per_class, training),
        ("train", options.train_per_class, training),
    ):
        exceptions = 0.0  # carried on, so that rounding loses none
        for place, (domain, ratio) in enumerate(domains):
            size, before = len(range(place, total, len(domains))), round(exceptions)
            exceptions += size * (1 - ratio) / 2
            unusual = round(exceptions) - before
            counts[split, domain] = size - unusual if usual else unusual
    return counts


def list_style_bias(options: StyleBiasOptions) -> Listing:
    pacs, rows = PACS.find_and_list(options), []
    refuse_unknown((*options.lifelike, *options.drawn), pacs.classes or (), "PACS class")
    classes = {" or ".join(names): names for names in (options.lifelike, options.drawn)}
    for usual, (label, names) in zip(STYLES, classes.items(), strict=True):
        for style, domains in STYLES.items():
            paths = list(pacs.rows.path[pacs.rows.label.isin(names) & pacs.rows.domain.isin(domains)])
            counts = wanted(options, style == usual)
            if (needed := sum(counts.values())) > len(paths):
                raise InputError(
                    f"style-bias needs {needed:,} images of {label} as {style}, and PACS has {len(paths):,}. "
                    "Lower train_per_class or test_per_class, or name more classes."
                )
            random.Random(f"{options.data_seed} {label} {style}").shuffle(paths)
            unused = iter(paths)
            for (split, domain), count in counts.items():
                rows += [(path, label, domain, style, split) for path in islice(unused, count)]
    table = pd.DataFrame(rows, columns=["path", "label", "domain", "group", "split"], dtype=object)
    note = f"Style has {describe_ratios(options.bias)}"
    return Listing(
        "style-bias", pacs.source, pacs.root, table, classes=list(classes), note=note, has_shortcut=True
    )


COMMIT = "1364b0a77f64e3d885db3f9c0eb0b1d837cad549"
CLASSES = ("climbing", "diving", "fishing", "pole vaulting", "racing", "throwing")
BAR = Release(
    title="BAR",
    folders=("BAR", "BAR-master"),
    layout="train/ and test/, with images such as climbing_0.jpg",
    page="https://github.com/alinlab/BAR",
    images=2_595,
    classes=len(CLASSES),
    archives=(f"https://github.com/alinlab/BAR/archive/{COMMIT}.zip",),
)


def list_bar(options: FixedSplitDownloadOptions) -> Listing:
    root = BAR.locate(options.root, options.download)
    if (root / f"BAR-{COMMIT}").is_dir():  # as the archive unpacks
        root /= f"BAR-{COMMIT}"
    BAR.require_folders(root / "train", root / "test")
    rows, skipped = [], []
    for split in ("train", "test"):
        for file in sorted((root / split).glob("[!.]*")):
            path, label = f"{split}/{file.name}", file.name.rpartition("_")[0].replace("_", " ").lower()
            if label in CLASSES and file.suffix.lower() in SUFFIXES:
                rows.append({"path": path, "label": label, "domain": split, "split": split})
            else:
                skipped.append(Skipped(printable(path), "not an image named after one of BAR's actions"))
        if not any(row["split"] == split for row in rows):
            raise InputError(f"{root / split} has none of BAR's images. {BAR.advice}")
    BAR.check_counts(len(rows), len({row["label"] for row in rows}))
    return Listing("bar", "BAR images", root, as_rows(rows), skipped, CLASSES)
