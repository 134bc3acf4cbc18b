"""From a listing of images to a benchmark, with warnings of whatever could mislead."""

import hashlib
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace

import pandas as pd

from data_prep import depth
from data_prep.arrays import Held
from data_prep.benchmark import Benchmark
from data_prep.decode import Reading
from data_prep.findings import BY_CLASS
from data_prep.photos import names
from data_prep.photos.index import ImageIndex
from data_prep.photos.listing import (
    BROKEN_LINK,
    FOLDER,
    MEMORY,
    MISPLACED,
    OWN_SOURCES,
    Listing,
    PhotoOptions,
    TableOptions,
)
from data_prep.photos.splits import assign, choose_test_domain, is_drawn
from data_prep.support.errors import InputError, first_few, printable

CHANGE_NO_RESULT = ("memory_gb", "root", "image_root", "download")
RECORDED_IF_SET = set(TableOptions.names()) - set(PhotoOptions.names())
PATIENT = re.compile(r"patient[ _-]?\d+", re.IGNORECASE)
SKIPS_TO_REPORT = {BROKEN_LINK: "links to nothing are left out", MISPLACED: "images of no class are not used"}
Parts = dict[str, pd.DataFrame]  # the rows of each split


def build(listing: Listing, options: PhotoOptions, held: Held | None = None) -> Benchmark:
    """Returns the benchmark of a listing. `held` has the images of its rows, if there are no files."""
    if options.test_domain is not None and len(domains := names.index_names(listing.rows.domain)[0]) > 1:
        names.find_name("test domain", options.test_domain, domains)  # a misspelling shows before decoding
    index = ImageIndex(listing, options, held)
    if not options.skip_unreadable:
        index.findings.refuse_unreadable(f"{len(listing.rows):,} images in {listing.root}")

    test_domain = choose_test_domain(index, options.test_domain)
    split, shared = assign(index, test_domain, options)
    parts = {name: index.rows[split == name] for name in names.SPLITS if (split == name).any()}
    _refuse_misread_classes(index, parts, options)
    index.findings = replace(index.findings, groups=index.groups(parts["test"]), left_out=shared)

    if scale := _scale(index, parts["train"], getattr(options, "scale", None)):
        index.images.rescale(scale)
    for concern in (*listing.concerns, *_about_names(index), *_about_images(index, parts, scale, options)):
        warnings.warn(f"{listing.name}: {concern}", stacklevel=3)
    splits = {name: index.gather(part) for name, part in parts.items()}

    left_out = None if test_domain is None else index.domains[test_domain]
    recorded = {
        name: value
        for name, value in asdict(options).items()
        if name not in CHANGE_NO_RESULT and (value is not None or name not in RECORDED_IF_SET)
    }
    unsplit = "with splits drawn by class" if is_drawn(index) else "with its own splits"
    tested = f"tested on {left_out}" if left_out else unsplit
    if index.subjects:
        tested += f"; images with the same {index.subjects} stay together"
    digests = "".join(index.images.notes[row].digest for row in index.rows.index)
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
        has_shortcut=listing.has_shortcut,
        kind="photos",
        augment=options.augment,
        further=splits,
        scoring=listing.scoring,
        findings=index.findings,
        origins=() if held else index.origins,
        pixel_hash=hashlib.sha256(digests.encode()).hexdigest(),
        reading=Reading(getattr(options, "preparation", 2), scale),
    )


def _refuse_misread_classes(index: ImageIndex, parts: Parts, options: PhotoOptions) -> None:
    name = index.listing.name
    if parts["train"].label.nunique() < 2:
        raise InputError(f"The training images of {name} are all of one class. Two or more are needed.")
    if options.edition == 1:
        return
    advice = (
        "A folder is read as domain/class/image. If yours is class/patient/image or the like, list the "
        "images in a CSV with the columns path and label, and subject or split."
    )
    if not parts["test"].label.isin(parts["train"].label).any():
        example = index.classes[parts["test"].label.iloc[0]]
        raise InputError(f"No test class of {name}, such as {example!r}, has training images. {advice}")
    odd = [each for each in index.classes if names.split_called(each) or PATIENT.fullmatch(each)]
    if len(odd) > 1 and index.listing.source == FOLDER:
        raise InputError(f"The folders {odd[0]} and {odd[1]} of {name} would be read as classes. {advice}")


def _scale(index: ImageIndex, training: pd.DataFrame, given: depth.Scale | None) -> depth.Scale | None:
    """Returns the scale of the deep images, if there are any. The test images have no say in it."""
    notes = index.images.notes
    if not (everything := depth.joined(each.levels for each in notes)):
        return None
    if given:
        return given
    if not (trained := depth.joined(notes[row].levels for row in training.index)):
        return depth.scale_for(everything, None)
    if trained.normalised and index.listing.source == MEMORY:
        raise depth.wrong_range(trained)
    return depth.fitted_scale(trained)


def _about_images(
    index: ImageIndex, parts: Parts, scale: depth.Scale | None, options: PhotoOptions
) -> Iterator[str]:
    findings, train, test = index.findings, parts["train"], parts["test"]
    has_groups = "group" in index.listing.rows or getattr(options, "group_column", None) is not None
    if findings.ignored_columns and not has_groups:
        start = "worst-group accuracy is only by class, and " if findings.groups == BY_CLASS else ""
        yield (
            f"{start}these columns are ignored: {', '.join(first_few(findings.ignored_columns))}. If one "
            "says whose image it is, name it with subject_column. If one holds what else varies, such as the "
            "background, name it with group_column. Otherwise set group_column=none."
        )
    if unseen := [repr(index.classes[label]) for label in sorted(set(test.label) - set(train.label))]:
        yield f"no training image has the test's class {', '.join(first_few(unseen))}."
    if leaked := int(test.picture.isin(train.picture).sum()):  # by its publisher, or with preparation=1
        yield f"{leaked:,} of the test images are also training images. `evil inspect` lists such copies."
    if findings.left_out:
        yield f"its splits overlap. {findings.about_left_out()}"
    if scale:
        ranges = (notes.levels for notes in index.images.notes if notes.levels)
        if blank := sum(low > scale[1] or high < scale[0] for low, high, _ in ranges):
            yield f"{blank:,} images lie outside the training images' range, and are all black or white."
    for reason, problem in SKIPS_TO_REPORT.items():
        if items := [entry.item for entry in findings.skipped if entry.reason == reason]:
            yield f"{problem}: {len(items):,}, such as {items[0]}."
    if cut := findings.truncated:
        yield f"truncated images are used as far as they go: {len(cut):,}, such as {cut[0].item}."


def _about_names(index: ImageIndex) -> Iterator[str]:
    def shown(sets: list[list[str]]) -> str:
        return "; ".join(first_few([" and ".join(map(repr, same)) for same in sets], 3))

    listing = index.listing
    if apart := names.lookalikes(index.classes) + names.lookalikes(index.domains):
        yield f"{shown(apart)} count as different names. If they are one, rename them."
    if listing.source not in OWN_SOURCES or listing.classes is not None:
        return
    for role in listing.rows.columns.intersection(["label", "domain", "group"]):
        if words := names.stray_words(set(listing.rows[role])):
            yield f"each {role} is a number, except {', '.join(map(repr, first_few(words, 3)))}."
    spellings = defaultdict(set)
    for label in set(listing.rows.label):
        if names.folded(label) not in listing.cased:
            spellings[names.folded(label)].add(printable(names.spelt(label)))
    if merged := [sorted(same) for _, same in sorted(spellings.items()) if len(same) > 1]:
        yield f"{shown(merged)} count as one class. If they are not, rename them."
