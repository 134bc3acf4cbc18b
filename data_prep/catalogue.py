"""Datasets by name, and the user's own by path."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from data_prep import domainbed_mnist, full_colored_mnist, objects, published
from data_prep.benchmark import Benchmark
from data_prep.dataset import Dataset
from data_prep.inventory import Inventory
from data_prep.photos.build import photo_dataset
from data_prep.photos.columns import TableOptions
from data_prep.photos.index import ImageIndex
from data_prep.photos.layout import list_folder
from data_prep.photos.sheet import TABLE_SUFFIXES
from data_prep.photos.table import list_table
from data_prep.support.errors import InputError, file_errors, unknown
from data_prep.support.files import user_path
from data_prep.support.memory import memory_errors
from data_prep.support.options import refuse_unknown

Source = str | os.PathLike[str]
DATASETS = {
    "full-colored-mnist": Dataset(full_colored_mnist.FullColoredOptions, full_colored_mnist.build),
    "colored-mnist": Dataset(domainbed_mnist.ColoredOptions, domainbed_mnist.build_colored),
    "rotated-mnist": Dataset(domainbed_mnist.RotatedOptions, domainbed_mnist.build_rotated),
    **objects.DATASETS,
    **published.DATASETS,
}
OPTIONS = {name: dataset.options for name, dataset in DATASETS.items()} | {"a folder or CSV": TableOptions}
SIZES = ("image_size", "memory_gb", "train_per_class", "samples")


@file_errors()
def find(name: Source) -> Dataset:
    """A name comes before a folder that is called the same; `./name` is the folder."""
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise InputError(f"A dataset is a name, a folder or a CSV file, but got {name!r}.")
    for known, dataset in DATASETS.items():  # the papers write OfficeHome, and DomainBed office_home
        if isinstance(name, str) and re.sub("[-_]", "", name.lower()) == known.replace("-", ""):
            return dataset
    path = user_path(name)
    if path.is_dir():
        return photo_dataset(TableOptions, partial(list_folder, path))
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return photo_dataset(TableOptions, partial(list_table, path))
    if path.is_file():
        raise InputError(f"{path} is not a folder or a .csv file. Unpack an archive; save a workbook as CSV.")
    if not isinstance(name, str) or "/" in name or len(path.parts) > 1 or path.suffix:
        raise InputError(f"There is no folder or file {path}.")
    raise InputError(f"{unknown('dataset', name, DATASETS)} Or give the path of a folder or a CSV file.")


def load(name: Source, **options: Any) -> Benchmark:
    """Build a benchmark: a named one, a folder of images, or a table that lists their paths and labels.

    >>> load("full-colored-mnist", digits="sample", bias=(0.9, 0.7, 0.0)).domains
    ('train-1', 'train-2', 'test')
    """
    with _opened(name, options) as (dataset, chosen):
        return dataset.build(chosen).repeatable(partial(load, name), options)


def inspect(name: Source, **options: Any) -> Inventory:
    """Count what `load` would find, with duplicates and anything skipped. Unreadable images are no error.

    >>> int(inspect("rotated-mnist", digits="sample").counts.loc["15"].sum())
    834
    """
    with _opened(name, options) as (dataset, chosen):
        if dataset.listing is None:
            return Inventory.of_benchmark(dataset.build(chosen))
        return Inventory.of_index(ImageIndex(dataset.listing(chosen), chosen))


@contextmanager
def _opened(name: Source, options: dict[str, Any]) -> Iterator[tuple[Dataset, Any]]:
    dataset = find(name)
    refuse_unknown(options, dataset.options.names(), f"{name} option")
    sizes = " or ".join(size for size in SIZES if size in dataset.options.names())
    advice = f"Lower {sizes}." if sizes else "Use digits=sample."
    with file_errors(), memory_errors(f"The data does not fit in this machine's memory. {advice}"):
        yield dataset, dataset.options.pick(options)
