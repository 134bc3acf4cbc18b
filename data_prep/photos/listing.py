"""The table that every set of image files becomes, whether from a folder, a CSV or a publisher's layout."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from data_prep.findings import Skipped
from data_prep.photos.names import folded
from data_prep.photos.pixels import Held
from data_prep.scoring import Scoring

SPLITS = ("train", "validation", "test", "ood_validation", "id_test")
# The sources of the data that is not published.
FOLDER, TABLE, MEMORY = OWN_SOURCES = "image folder", "table of images", "images in memory"
ONLY_DOMAIN = "all"  # of a set that has no domains


@dataclass(frozen=True, eq=False)
class Listing:
    """`rows` has the text columns `path` (from `root`), `label` and `domain`, and may have `group`,
    `subject` and `split` (one of `SPLITS`). Its order decides which images a seed holds out."""

    name: str
    source: str  # in words, as it follows "from the"
    root: Path
    rows: pd.DataFrame
    skipped: Sequence[Skipped] = ()
    classes: Sequence[str] | None = None  # in the publisher's order; by default the labels, sorted
    scoring: Scoring = field(default_factory=Scoring)
    note: str = ""  # joins the recipe, as in where the domain labels come from
    borders: Mapping[str, int] = field(default_factory=dict)  # by domain: pixels cut from each side
    origin: Path | None = None  # the file that listed the rows, if there is one
    # DomainBed tests on 80% of the test domain, and leaves the rest to its oracle.
    spare_for_oracle: bool = False
    cased: Collection[str] = ()  # the labels, folded, whose letter case tells classes apart
    group_name: str = "group"  # what the `group` column holds, as it follows "class and"
    ignored_columns: Sequence[str] = ()
    concerns: Sequence[str] = ()  # for warnings
    subject_name: str = "subject"  # and what the `subject` column holds
    pixels: Held | None = None  # of each row, if there are no files


def as_rows(records: Sequence[dict[str, str]]) -> pd.DataFrame:
    """In an order that does not depend on the file system, on letter case, or on how a table was sorted."""

    def order(record: dict[str, str]) -> tuple[str, ...]:
        return *(folded(record[key]) for key in ("domain", "label", "path")), record["path"]

    # Plain objects, because pandas's own text type refuses names that are not UTF-8.
    return pd.DataFrame(sorted(records, key=order), dtype=object)
