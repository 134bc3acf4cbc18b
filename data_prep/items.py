"""A benchmark from a torch dataset or a Hugging Face one, which is known by what it does."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from torch.utils.data import ChainDataset, ConcatDataset, DataLoader, Subset

from data_prep import arrays
from data_prep.benchmark import Benchmark
from data_prep.photos.columns import HEADINGS, find_columns, subject_columns, subject_of, unused
from data_prep.photos.decode import Reading
from data_prep.photos.index import OwnOptions
from data_prep.photos.pixels import Held
from data_prep.photos.split_names import split_called
from data_prep.support.errors import InputError
from data_prep.support.memory import require_memory

COLUMN_OPTIONS = {f"{'image' if role == 'path' else role}_column": role for role in HEADINGS}


def from_dataset(dataset: Any, *, name: str = "dataset", **options: Any) -> Benchmark:
    """Build a benchmark from a torch or Hugging Face dataset, or from a dict of them by split or by domain.

    An item is a tuple that starts with its image and its label, or a dict. `image_column`, `label_column`,
    `domain_column`, `group_column`, `split_column` and `subject_column` take a key, or a place in the tuple.
    The other options are those of `from_arrays`. Leave random transforms and normalising out.

    >>> import torch
    >>> from torch.utils.data import TensorDataset
    >>> items = TensorDataset(torch.rand(50, 1, 28, 28), torch.arange(50) % 2, torch.arange(50) % 5)
    >>> data = from_dataset(items, domain_column=2, test_domain=4)
    >>> data.domains, data.test
    (('0', '1', '2', '3', '4'), Split(10 images of shape (3, 28, 28)))
    """
    given = {role: options.get(option) for option, role in COLUMN_OPTIONS.items()}
    chosen = {role: str(key) for role, key in given.items() if key is not None}
    others = {key: value for key, value in options.items() if key not in (*COLUMN_OPTIONS, "subject_column")}
    if (asked := OwnOptions.pick(options)).names_subjects:
        chosen["subject"] = str(asked.subject_column)
    sets = dataset if isinstance(dataset, Mapping) else {"": dataset}
    parts = {str(key): _Part(f"{name} {key}".strip(), each, chosen, asked) for key, each in sets.items()}
    first = [item[part.keys["path"]] for part in parts.values() for item in part.first]
    settings = arrays.choose_options(first, others)
    held = Held((3, settings.image_size, settings.image_size), Reading(settings.edition))
    columns: dict[str, list[str]] = defaultdict(list)
    with arrays.fitting():
        for key, part in parts.items():
            for role, values in (part.read(held) | _keyed(key, part, list(parts))).items():
                columns[role] += values
        if short := [role for role, values in columns.items() if len(values) != len(held.images)]:
            raise InputError(
                f"Only some parts of {name} have a {short[0]} column. Give all the same columns."
            )
        one, *rest = parts.values()
        data = arrays.assemble(
            name,
            held,
            columns,
            settings,
            classes=one.classes if all(other.classes == one.classes for other in rest) else None,
            group_name=str(one.keys.get("group", "")) if one.has_names else "group",
            subject_name=" or ".join(map(str, one.subjects)) if one.has_names else "subject",
            ignored_columns=one.ignored,
        )
    return data.repeatable(partial(from_dataset, dataset, name=name), options)


def _keyed(key: str, part: "_Part", keys: list[str]) -> dict[str, list[str]]:
    """What a part's key says of its images: their split, or else their domain."""
    splits = [split_called(each) for each in keys]
    if any(splits) and not all(splits):
        raise InputError(f"The keys {', '.join(keys)} must all be splits, or all be domains. Leave some out.")
    role = "split" if all(splits) else "domain"
    if not key or role in part.keys:
        return {}
    if split_called(key) == "validation" and "test" not in splits:  # as with a folder of train/ and val/
        key = "test"
    return {role: [key] * part.count}


class _Part:
    def __init__(self, title: str, dataset: Any, chosen: Mapping[str, str], options: OwnOptions) -> None:
        self.edition = options.edition
        self.title, self.dataset, self.rest, self.count = title, dataset, _items(dataset), 0
        self.first = list(islice(self.rest, arrays.LOOKED_AT))
        if not self.first or not isinstance(item := self.first[0], Mapping | tuple | list):
            found = f"its first is {type(self.first[0]).__name__}" if self.first else "it has none"
            raise InputError(f"The items of {title} must be (image, label) or dicts, but {found}.")
        self.has_names = isinstance(item, Mapping)
        keys = list(item) if isinstance(item, Mapping) else list(range(len(item)))
        headings, usual = [str(key) for key in keys], {} if self.has_names else {"path": "0", "label": "1"}
        try:
            columns = find_columns(title, headings, usual | dict(chosen), None)
        except InputError as error:  # a table's path is the image itself here
            raise InputError(str(error).replace("path_c", "image_c").replace("no path", "no image")) from None
        subjects = subject_columns(headings, columns, options)
        self.subjects = [keys[at] for at in subjects]
        self.keys = {role: keys[at] for role, at in columns.items() if role != "subject"}
        self.ignored = [headings[at] for at in unused(headings, columns) if at not in subjects]
        self.classes: list[str] | None = None

    def read(self, held: Held) -> dict[str, list[str]]:
        """Adds the images to `held`, and returns the other columns."""
        values: dict[str, list[Any]] = {role: [] for role in self.keys if role != "path"}
        subjects, size, sized = [], int(np.prod(held.shape)), hasattr(self.dataset, "__len__")
        if sized:
            require_memory(2 * (len(held.images) + len(self.dataset)) * size)
        by_row = sized and (isinstance(self.dataset, list | tuple) or not isinstance(self.dataset, Iterable))
        for row, item in enumerate(chain(self.first, self.rest)):
            try:
                held.add(item[self.keys["path"]], partial(self._image, row) if by_row else None)
                for role, column in values.items():
                    column.append(item[self.keys[role]])
                subjects.append(subject_of(arrays.names("subject", [item[key] for key in self.subjects])))
            except (InputError, LookupError) as error:
                problem = error if isinstance(error, InputError) else "It lacks a column that the first has."
                raise InputError(f"Item {row} of {self.title}: {problem}") from error
            if len(held.images) % 1000 == 0:  # a stream may have no end
                require_memory(2 * len(held.images) * size)
        self.count = len(subjects)
        try:
            named = {role: self._named(role, arrays.names(role, column)) for role, column in values.items()}
        except InputError as error:
            raise InputError(f"{self.title}: {error}") from error
        return named | ({"subject": subjects} if self.subjects else {})

    def _image(self, row: int) -> Any:
        return self.dataset[row][self.keys["path"]]

    def _named(self, role: str, values: list[str]) -> list[str]:
        """Joined datasets each number their own classes, so every item is named by the one it came from."""
        sources = _sources(self.dataset, len(values), self.edition > 1)
        rows_of = defaultdict(list)
        for row, source in enumerate(sources):
            rows_of[id(source)].append(row)
        named, lists = list(values), []
        for rows in rows_of.values():
            known, own = self._names_in(sources[rows[0]], role, [values[row] for row in rows])
            lists.append(known)
            for row, value in zip(rows, own, strict=True):
                named[row] = value
        if any(lists) and not all(lists):
            raise InputError(
                f"Only some of the joined datasets name each {role}, so their numbers may mean different "
                "things. Give each of them `classes`, and no target_transform."
            )
        if role == "label":
            self.classes = lists[0] if all(known == lists[0] for known in lists) else None
        return named

    def _names_in(self, source: Any, role: str, values: list[str]) -> tuple[list[str] | None, list[str]]:
        """Hugging Face's `ClassLabel`, or torchvision's `classes` if they fit; and the values by them."""
        features, key = getattr(source, "features", None), self.keys[role]
        features = features if self.edition > 1 or source is self.dataset else None
        if isinstance(features, Mapping) and (known := getattr(features.get(key), "names", None)):
            return (known := arrays.distinct(known)), arrays.named(role, values, known)
        if role == "label" and key == 1 and not getattr(source, "target_transform", None):
            with suppress(InputError):
                known = arrays.distinct(arrays.names("class", getattr(source, "classes", None)))
                return known, arrays.named(role, values, known)
        return None, values


def _sources(dataset: Any, count: int, joined: bool) -> list[Any]:
    """The innermost dataset that each of the `count` items comes from."""
    if isinstance(dataset, Subset):
        inner = _sources(dataset.dataset, max(map(int, dataset.indices), default=0) + 1, joined)
        return [inner[int(row) % len(inner)] for row in dataset.indices]
    if joined and isinstance(dataset, ConcatDataset | ChainDataset):
        parts: list[Any] = list(dataset.datasets)
        if all(hasattr(part, "__len__") for part in parts):
            return [source for part in parts for source in _sources(part, len(part), joined)]
        if len({repr(getattr(part, "classes", None)) for part in parts}) > 1:
            raise InputError("The chained datasets number different classes. Pass them in a dict.")
        dataset = parts[0]
    return [dataset] * count


def _items(dataset: Any) -> Iterator[Any]:
    if isinstance(dataset, DataLoader):
        raise InputError("from_dataset takes a dataset, not its loader. Pass loader.dataset.")
    if isinstance(dataset, str | os.PathLike):
        raise InputError("from_dataset takes a dataset. For a name, a folder or a table, use data_prep.load.")
    if isinstance(dataset, Iterable):
        return iter(dataset)
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise InputError(f"from_dataset takes a dataset, but got {type(dataset).__name__}.")
    return (dataset[row] for row in range(len(dataset)))  # not all raise IndexError at their end
