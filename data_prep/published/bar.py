"""Biased Action Recognition (Nam et al., 2020): actions in their usual places, and a test in unusual ones."""

from data_prep.findings import Skipped
from data_prep.photos.listing import Listing, as_rows
from data_prep.photos.names import printable
from data_prep.published.domainbed import SUFFIXES
from data_prep.published.releases import FixedSplitOptions, Release
from data_prep.support.errors import InputError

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


def list_bar(options: FixedSplitOptions) -> Listing:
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
