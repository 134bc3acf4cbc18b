"""What would mislead a reader of the results. Each becomes a warning."""

import re
from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from data_prep.findings import BY_CLASS, first_few
from data_prep.photos.depth import Scale
from data_prep.photos.folder import BROKEN_LINK, MISPLACED
from data_prep.photos.index import ImageIndex
from data_prep.photos.listing import OWN_SOURCES
from data_prep.photos.names import folded, lookalikes, printable, spelt
from data_prep.photos.split_names import split_called


def concerns(
    index: ImageIndex, parts: dict[str, pd.DataFrame], scale: Scale | None, groups_chosen: bool
) -> Iterator[str]:
    findings = index.findings
    yield from index.listing.concerns
    yield from _of_names(index)
    if len(words := [name for name in index.classes if split_called(name)]) > 1:
        yield (
            f"its classes are called {', '.join(words)}, as splits are. A folder is read as "
            "domain/class/image; to keep your own splits, list the images in a CSV with a `split` column."
        )
    if findings.ignored_columns and "group" not in index.listing.rows and not groups_chosen:
        by_class = index.groups(parts["test"]) == BY_CLASS
        yield (
            f"{'worst-group accuracy is only by class, and ' * by_class}these columns are ignored: "
            f"{', '.join(first_few(findings.ignored_columns))}. If one holds what else varies, such as the "
            "background, name it with group_column. Otherwise set group_column=none."
        )
    if unseen := sorted(set(parts["test"].label) - set(parts["train"].label)):
        lacking = first_few([repr(index.classes[label]) for label in unseen])
        yield f"no training image has the test's class {', '.join(lacking)}."
    if leaked := int(parts["test"].picture.isin(parts["train"].picture).sum()):  # by its publisher
        listed = " `evil inspect` lists them." if findings.duplicates and index.listing.pixels is None else ""
        yield f"{leaked:,} of the test images are also training images.{listed}"
    if findings.left_out:
        yield f"its splits overlap. {findings.about_left_out()}"
    if scale:
        ranges = (verdict.levels for verdict in index.scan.verdicts if verdict.levels)
        if blank := sum(low > scale[1] or high < scale[0] for low, high, _ in ranges):
            yield f"{blank:,} images lie outside the training images' range, and are all black or white."
    if broken := [entry.item for entry in findings.skipped if entry.reason == BROKEN_LINK]:
        yield f"links to nothing are left out: {len(broken):,}, such as {broken[0]}."
    if misplaced := [entry.item for entry in findings.skipped if entry.reason == MISPLACED]:
        yield f"images that have no class are not used: {len(misplaced):,}, such as {misplaced[0]}."
    if cut := findings.truncated:
        yield f"truncated images are used as far as they go: {len(cut):,}, such as {cut[0].item}."


def _of_names(index: ImageIndex) -> Iterator[str]:
    listing = index.listing
    apart = [" and ".join(map(repr, same)) for same in lookalikes(index.classes) + lookalikes(index.domains)]
    if apart:
        yield f"{'; '.join(first_few(apart, 3))} count as different names. If they are one, rename them."
    if listing.source in OWN_SOURCES and listing.classes is None:
        for role in listing.rows.columns.intersection(["label", "domain", "group"]):
            names = set(listing.rows[role])
            words = sorted(name for name in names if not re.fullmatch(r"-?[\d.,]+", name))
            if 0 < 2 * len(words) < len(names):  # such as NaN or n/a
                yield f"each {role} is a number, except {', '.join(map(repr, first_few(words, 3)))}."
        spellings = defaultdict(set)
        for label in set(listing.rows.label):
            spellings[folded(label)].add(printable(spelt(label)))
        merged = [
            same for name, same in sorted(spellings.items()) if len(same) > 1 and name not in listing.cased
        ]
        if joined := [" and ".join(map(repr, sorted(same))) for same in merged]:
            yield f"{'; '.join(first_few(joined, 3))} count as one class. If they are not, rename them."
