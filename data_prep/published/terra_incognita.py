"""TerraIncognita: DomainBed's choice of four cameras and ten classes from Caltech Camera Traps."""

from pathlib import Path

from data_prep.photos.listing import Listing
from data_prep.published.domainbed import DomainSet, Row
from data_prep.published.metadata import read_json
from data_prep.published.releases import DownloadOptions
from data_prep.support.errors import reading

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
    """As in DomainBed, a picture of two species is a sample of each."""
    with reading(path, TERRA_INCOGNITA.advice):
        content = read_json(path)
        names = {category["id"]: category["name"] for category in content["categories"]}
        images = {image["id"]: image for image in content["images"]}
        labelled = ((images[note["image_id"]], names[note["category_id"]]) for note in content["annotations"])
        rows = (
            Row(f"location_{image['location']}", label, IMAGES, image["file_name"])
            for image, label in labelled
        )
        return [row for row in rows if row.domain in TERRA_INCOGNITA.domains and row.label in CLASSES]
