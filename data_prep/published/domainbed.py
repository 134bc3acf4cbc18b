"""DomainBed's image sets (Gulrajani and Lopez-Paz, 2021), listed in its order so that its splits follow."""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from data_prep.download import download
from data_prep.findings import Skipped
from data_prep.photos.listing import MISPLACED, Listing, walk
from data_prep.photos.names import plain
from data_prep.published.releases import DownloadOptions, Release, RootOptions, downloads_folder
from data_prep.support.errors import InputError, printable, reading

# torchvision's ImageFolder takes no others, and one image more would change the whole split.
SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
DRIVE = "https://drive.google.com/uc?id="
VISDA = "http://csr.bu.edu/ftp/visda/2019/multi-source"
VISDA_ARCHIVES = ("groundtruth/clipart", "infograph", "groundtruth/painting", "quickdraw", "real", "sketch")
DUPLICATES = "domain_net_duplicates.txt"
DUPLICATES_URL = (
    "https://raw.githubusercontent.com/facebookresearch/DomainBed/"
    f"b93c22a1cfc3b2428398272c1a116c8de1f4139e/domainbed/misc/{DUPLICATES}"
)
DUPLICATES_SHA256 = "a52b4ab70203f4f3df381077694dba3e33ff44c26407e1c5faca76919c702770"


class Row(NamedTuple):
    """Sorts as ImageFolder lists a domain: by class, folder and file, with capitals first."""

    domain: str
    label: str
    folder: str
    file: str


@dataclass(frozen=True, kw_only=True)
class DomainSet(Release):
    name: str
    domains: tuple[str, ...]

    @property
    def advice(self) -> str:
        return f"Its domains are {', '.join(self.domains)}. {super().advice}"

    def find_and_list(self, options: RootOptions) -> Listing:
        return self.list_folders(self.locate(options.root), options)

    def list_folders(
        self, root: Path, options: RootOptions, duplicates: Collection[str] = (), hint: str = ""
    ) -> Listing:
        skipped: list[Skipped] = []
        rows = []
        for parts in walk(root, skipped, options.skip_unreadable):
            path = "/".join(parts)
            if len(parts) < 3:
                skipped.append(Skipped(printable(path), MISPLACED))
            elif path in duplicates:
                skipped.append(Skipped(path, "on DomainBed's list of duplicates"))
            elif not path.lower().endswith(SUFFIXES):
                skipped.append(Skipped(printable(path), "a kind of file that DomainBed does not read"))
            else:
                rows.append(Row(parts[0], parts[1], "/".join(parts[:-1]), parts[-1]))
        return self.listing(root, rows, skipped, hint)

    def listing(self, root: Path, rows: Iterable[Row], skipped: Sequence[Skipped], hint: str) -> Listing:
        table = pd.DataFrame(sorted(rows), columns=Row._fields, dtype=object)
        found, usual = list(table.domain.unique()), {plain(domain): domain for domain in self.domains}
        if sorted(map(plain, found)) != sorted(usual):
            has = f"the domains {printable(', '.join(found))}" if found else "no images of any domain"
            raise InputError(f"{root} is not {self.title}: it has {has}. {self.advice}")
        classes = sorted(table.label.unique())
        self.check_counts(len(table), len(classes), hint)
        columns = {
            "path": table.folder + "/" + table.file,
            "label": table.label,
            "domain": table.domain.map({domain: usual[plain(domain)] for domain in found}),
        }
        return Listing(
            self.name,
            f"{self.title} images",
            root,
            pd.DataFrame(columns, dtype=object),
            skipped,
            classes,
            spare_for_oracle=True,
        )


PACS = DomainSet(
    name="pacs",
    title="PACS",
    folders=("PACS",),
    domains=("art_painting", "cartoon", "photo", "sketch"),
    layout="domain/class/image, as `kfold` in the archive does",
    page=f"{DRIVE}1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd",
    images=9_991,
    classes=7,
)
VLCS = DomainSet(
    name="vlcs",
    title="VLCS",
    folders=("VLCS",),
    domains=("Caltech101", "LabelMe", "SUN09", "VOC2007"),
    layout="domain/class/image",
    page=f"{DRIVE}1skwblH1_okBwxWxmRsp9_qi15hyPpxg8",
    images=10_729,
    classes=5,
)
OFFICE_HOME = DomainSet(
    name="office-home",
    title="OfficeHome",
    folders=("office_home", "OfficeHomeDataset_10072016"),
    domains=("Art", "Clipart", "Product", "Real World"),
    layout="domain/class/image",
    page=f"{DRIVE}1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC",
    images=15_588,
    classes=65,
)
DOMAIN_NET = DomainSet(
    name="domain-net",
    title="DomainNet",
    folders=("domain_net",),
    domains=("clipart", "infograph", "painting", "quickdraw", "real", "sketch"),
    layout="domain/class/image, from the six archives of the cleaned version",
    page="http://ai.bu.edu/M3SDA/",
    images=586_575,
    classes=345,
    archives=tuple(f"{VISDA}/{name}.zip" for name in VISDA_ARCHIVES),
)


def list_domain_net(options: DownloadOptions) -> Listing:
    """Lists DomainNet without DomainBed's duplicates. A copy that DomainBed prepared has none."""
    root = DOMAIN_NET.locate(options.root, options.download)
    advice = f"To leave out DomainBed's duplicates, save {DUPLICATES_URL} in {root}"
    path = root / DUPLICATES if (root / DUPLICATES).exists() else downloads_folder() / DUPLICATES
    if options.download and not path.exists():
        download([DUPLICATES_URL], path, _check_duplicates, advice)
    if not path.exists():
        return DOMAIN_NET.list_folders(root, options, hint=f"{advice}, or set download=true.")
    with reading(path, advice):
        duplicates = set(path.read_text(encoding="utf-8").split())
    return DOMAIN_NET.list_folders(root, options, duplicates)


def _check_duplicates(path: Path) -> None:
    if hashlib.sha256(path.read_bytes()).hexdigest() != DUPLICATES_SHA256:
        raise ValueError("its checksum is wrong")


# TerraIncognita is DomainBed's choice of four cameras and ten classes from Caltech Camera Traps.
IMAGES, ANNOTATIONS = "eccv_18_all_images_sm", "eccv_18_annotation_files"
PARTS = ("train", "cis_val", "cis_test", "trans_val", "trans_test")
CLASSES = ("bird", "bobcat", "cat", "coyote", "dog", "empty", "opossum", "rabbit", "raccoon", "squirrel")
LILA = "https://storage.googleapis.com/public-datasets-lila/caltechcameratraps"
HINT = "Today's archives are reported to give 24,330."

TERRA_INCOGNITA = DomainSet(
    name="terra-incognita",
    title="TerraIncognita",
    folders=("terra_incognita",),
    domains=("location_100", "location_38", "location_43", "location_46"),
    layout=f"domain/class/image, or else the publisher's {IMAGES}/ and {ANNOTATIONS}/",
    page="https://lila.science/datasets/caltech-camera-traps",
    images=24_788,
    classes=len(CLASSES),
    archives=(f"{LILA}/eccv_18_all_images_sm.tar.gz", f"{LILA}/eccv_18_annotations.tar.gz"),
)


def list_terra_incognita(options: DownloadOptions) -> Listing:
    root = TERRA_INCOGNITA.locate(options.root, options.download)
    # DomainBed deletes these images last, so while they are there its folders may be half filled.
    if not (root / IMAGES).is_dir():
        return TERRA_INCOGNITA.list_folders(root, options, hint=HINT)
    rows = {row for part in PARTS for row in _annotated(root / ANNOTATIONS / f"{part}_annotations.json")}
    return TERRA_INCOGNITA.listing(root, rows, [], HINT)


def _annotated(path: Path) -> list[Row]:
    """Returns the rows of one file of annotations. A picture of two species is a sample of each."""
    with reading(path, TERRA_INCOGNITA.advice):
        content = json.loads(path.read_bytes())
        names = {category["id"]: category["name"] for category in content["categories"]}
        images = {image["id"]: image for image in content["images"]}
        labelled = ((images[note["image_id"]], names[note["category_id"]]) for note in content["annotations"])
        rows = (
            Row(f"location_{image['location']}", label, IMAGES, image["file_name"])
            for image, label in labelled
        )
        return [row for row in rows if row.domain in TERRA_INCOGNITA.domains and row.label in CLASSES]
