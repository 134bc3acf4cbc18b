"""A benchmark from a torch dataset or a Hugging Face one, which is known by what it does."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from data_prep import arrays
from data_prep.benchmark import Benchmark
from data_prep.photos.columns import HEADINGS, find_columns, unused
from data_prep.photos.decode import UnreadableImageError, open_rgb
from data_prep.photos.pixels import as_image
from data_prep.photos.split_names import split_called
from data_prep.support.errors import InputError
from data_prep.support.memory import require_memory

COLUMN_OPTIONS = {f"{'image' if role == 'path' else role}_column": role for role in HEADINGS}


def from_dataset(dataset: Any, *, name: str = "dataset", **options: Any) -> Benchmark:
    """Build a benchmark from a torch or Hugging Face dataset, or from a dict of them by split or by domain.

    An item is a tuple that starts with its image and its label, or a dict. `image_column`, `label_column`,
    `domain_column`, `group_column` and `split_column` take a key, or a place in the tuple. The other options
    are those of `from_arrays`. Each item is read once, so leave random transforms and normalising out.

    >>> from torch.utils.data import TensorDataset
    >>> items = TensorDataset(torch.rand(50, 1, 28, 28), torch.arange(50) % 2, torch.arange(50) % 5)
    >>> data = from_dataset(items, domain_column=2, test_domain=4)
    >>> data.domains, data.test
    (('0', '1', '2', '3', '4'), Split(10 images of shape (3, 28, 28)))
    """
    given = {role: options.pop(option, None) for option, role in COLUMN_OPTIONS.items()}
    chosen = {role: str(key) for role, key in given.items() if key is not None}
    sets = dataset if isinstance(dataset, Mapping) else {"": dataset}
    parts = {str(key): _Part(f"{name} {key}".strip(), each, chosen) for key, each in sets.items()}
    first = [_image(item[part.keys["path"]]) for part in parts.values() for item in part.first]
    settings = arrays.choose_options(first, options)
    shape = (3, settings.image_size, settings.image_size)
    images: list[np.ndarray] = []
    columns: dict[str, list[str]] = defaultdict(list)
    with arrays.fitting():
        for key, part in parts.items():
            for role, values in (part.read(images, shape) | _keyed(key, part, list(parts))).items():
                columns[role] += values
        if short := [role for role, values in columns.items() if len(values) != len(images)]:
            raise InputError(
                f"Only some parts of {name} have a {short[0]} column. Give all the same columns."
            )
        pixels = torch.from_numpy(np.stack(images))
        images.clear()
        one, *others = parts.values()
        return arrays.assemble(
            name,
            pixels,
            columns,
            settings,
            classes=one.classes if all(other.classes == one.classes for other in others) else None,
            group_name=str(one.keys.get("group", "")) if one.has_names else "group",
            ignored_columns=one.ignored,
        )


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
    def __init__(self, title: str, dataset: Any, chosen: Mapping[str, str]) -> None:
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
        self.keys = {role: keys[at] for role, at in columns.items()}
        self.ignored = [headings[at] for at in unused(headings, columns)]
        self.classes: list[str] | None = None

    def read(self, images: list[np.ndarray], shape: tuple[int, int, int]) -> dict[str, list[str]]:
        """Adds the pixels to `images`, and returns the other columns."""
        values: dict[str, list[Any]] = {role: [] for role in self.keys if role != "path"}
        if hasattr(self.dataset, "__len__"):
            require_memory(2 * (len(images) + len(self.dataset)) * int(np.prod(shape)))
        for self.count, item in enumerate(chain(self.first, self.rest), 1):  # noqa: B020
            try:
                images.append(as_image(_image(item[self.keys["path"]]), shape).copy())
                for role, column in values.items():
                    column.append(item[self.keys[role]])
            except (InputError, LookupError) as error:
                problem = error if isinstance(error, InputError) else "It lacks a column that the first has."
                raise InputError(f"Item {self.count - 1} of {self.title}: {problem}") from error
            if len(images) % 1000 == 0:  # a stream may have no end
                require_memory(2 * len(images) * images[0].size)
        try:
            return {role: self._named(role, arrays.names(role, column)) for role, column in values.items()}
        except InputError as error:
            raise InputError(f"{self.title}: {error}") from error

    def _named(self, role: str, values: list[str]) -> list[str]:
        """By Hugging Face's `ClassLabel`, or by torchvision's `classes` where they fit the labels."""
        features = getattr(self.dataset, "features", None)
        known = (
            getattr(features.get(self.keys[role]), "names", None) if isinstance(features, Mapping) else None
        )
        if known:
            values = arrays.named(role, values, known := arrays.distinct(known))
        elif role == "label" and self.keys[role] == 1 and (classes := _classes(self.dataset)) is not None:
            with suppress(InputError):
                classes = arrays.distinct(arrays.names("class", classes))
                values, known = arrays.named(role, values, classes), classes
        if role == "label":
            self.classes = known
        return values


def _classes(dataset: Any) -> Iterable[str] | None:
    if isinstance(dataset, torch.utils.data.Subset):
        return _classes(dataset.dataset)
    return None if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", None)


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


def _image(value: Any) -> Any:
    """An item may hold the path of its image."""
    if not isinstance(value, str | os.PathLike):
        return value
    try:
        return open_rgb(os.fspath(value))[0]
    except UnreadableImageError as error:
        raise InputError(f"Cannot read {value!r:.200}: {error}.") from error
