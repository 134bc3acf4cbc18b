"""A benchmark from images that are in memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_prep.benchmark import Benchmark
from data_prep.photos.build import build
from data_prep.photos.columns import subject_of
from data_prep.photos.decode import Reading
from data_prep.photos.index import OwnOptions
from data_prep.photos.listing import MEMORY, ONLY_DOMAIN, Listing
from data_prep.photos.names import folded, printable
from data_prep.photos.pixels import Held, as_batch, reading_for, sides
from data_prep.photos.table import name_splits, refuse_several_labels
from data_prep.support.errors import InputError
from data_prep.support.memory import memory_errors, require_memory
from data_prep.support.options import convert, refuse_unknown

OPTIONS = ("image_size", "test_domain", "augment", "data_seed", "scale", "preparation")
LOOKED_AT = 20  # the first images, which decide the default size


def from_arrays(
    images: Any,
    labels: Any,
    domains: Any = None,
    groups: Any = None,
    splits: Any = None,
    *,
    subjects: Any = None,
    classes: Sequence[str] | None = None,
    name: str = "arrays",
    **options: Any,
) -> Benchmark:
    """Build a benchmark from NumPy or torch images, with their channels first or last.

    The other arguments have a name or a number for each image, as the columns of a table do. Images with
    the same one of `subjects`, such as a patient, stay in one split. `classes` names the labels 0, 1 and so
    on. The options are `image_size`, `test_domain`, `augment`, `data_seed`, `scale` and `preparation`.

    >>> images = np.random.default_rng(0).random((40, 32, 32, 3))
    >>> data = from_arrays(images, [0, 1] * 20, domains=["day"] * 30 + ["night"] * 10, classes=["cat", "dog"])
    >>> data.classes, data.options["test_domain"], data.test
    (('cat', 'dog'), 'night', Split(10 images of shape (3, 32, 32)))
    """
    again = partial(
        from_arrays, images, labels, domains, groups, splits, subjects=subjects, classes=classes, name=name
    )
    images = images if isinstance(images, list | tuple) else as_batch(images)
    given = {"label": labels, "domain": domains, "group": groups, "split": splits, "subject": subjects}
    columns = {role: names(role, each) for role, each in given.items() if each is not None or role == "label"}
    for role, column in columns.items():
        if len(column) != len(images):
            raise InputError(f"There are {len(images):,} images and {len(column):,} {role}s. Give one each.")
    if classes is not None:
        classes = distinct(names("class", classes))
        columns["label"] = named("label", columns["label"], classes)
    chosen = choose_options(images[:LOOKED_AT], options)
    shape = (3, chosen.image_size, chosen.image_size)
    with fitting():
        require_memory(2 * len(images) * int(np.prod(shape)))  # the splits are copies
        held = Held(shape, reading_for(images, Reading(chosen.edition)))
        for image in images:
            held.add(image)
        return assemble(name, held, columns, chosen, classes=classes).repeatable(again, options)


def fitting() -> AbstractContextManager[None]:
    return memory_errors("The images do not fit in this machine's memory. Lower image_size.")


def choose_options(first: Sequence[Any] | np.ndarray, options: Mapping[str, Any]) -> OwnOptions:
    """Unless a size is given, squares that are all alike keep theirs."""
    refuse_unknown(options, OPTIONS)
    if not len(first):
        raise InputError("There are no images.")
    lengths = {side for image in first for side in sides(image)}
    own = {"image_size": min(max(min(lengths), 16), 1024)} if len(lengths) == 1 else {}
    return OwnOptions.pick(own | dict(options))


def assemble(
    name: str, pixels: Held, columns: Mapping[str, list[str]], options: OwnOptions, **about: Any
) -> Benchmark:
    """`about` is for the `Listing`."""
    places = [f"image {row}" for row in range(len(pixels.images))]
    rows = pd.DataFrame({"path": places, "domain": ONLY_DOMAIN, **columns}, dtype=object)
    if "split" in rows:
        rows["split"] = rows["split"].map(name_splits(dict(zip(places, rows["split"], strict=True))))
    cased = {folded(label) for label in set(rows.label)}  # a program's labels are meant as they are
    name = printable(convert("name", name, str))
    if options.edition > 1 and about.get("classes") is None:
        refuse_several_labels(name, set(rows.label))
    return build(Listing(name, MEMORY, Path(), rows, cased=cased, pixels=pixels, **about), options)


def names(role: str, values: Any) -> list[str]:
    """Each value as text. The number 3.0 is 3."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str | Mapping) or not hasattr(values, "__iter__"):
        raise InputError(f"Expected one {role} for each image, but got {values!r:.60}.")
    return [_name(role, row, value) for row, value in enumerate(values)]


def _name(role: str, row: int, value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    value = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    if role == "subject" and not isinstance(value, list | tuple):
        return subject_of([str(value)])
    if not isinstance(value, str | int | float) or pd.isna(value) or not str(value).strip():
        several = " An image cannot have several labels. For one-hot rows, pass their argmax."
        hint = several if isinstance(value, list | tuple) else ""
        raise InputError(f"The {role} at {row} is {value!r:.60}, and must be one name or number.{hint}")
    return str(value)


def distinct(classes: Sequence[str]) -> list[str]:
    """
    >>> distinct(["crane", "dog", "crane"])
    ['crane (0)', 'dog', 'crane (2)']
    """
    counts = Counter(classes)
    return [printable(name if counts[name] == 1 else f"{name} ({at})") for at, name in enumerate(classes)]


def named(role: str, values: Sequence[str], known: Sequence[str]) -> list[str]:
    """`values` are places in `known`, or else its names."""
    by_number = {str(at): name for at, name in enumerate(known)}
    for lookup in (by_number, dict(zip(known, known, strict=True))):
        if lookup.keys() >= set(values):
            return [lookup[value] for value in values]
    row = next(row for row, value in enumerate(values) if value not in by_number)
    raise InputError(
        f"The {role} at {row} is {values[row]}, but there are names only for 0 to {len(known) - 1}. "
        f"Leave out the images that have no {role}."
    )
