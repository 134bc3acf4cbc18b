"""What tells one run from another, so that unlike runs never share a row of a table."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

import pandas as pd

from data_prep.support.errors import InputError
from data_prep.support.options import Options
from evil_lib.runs.config import declared_defaults, option_classes
from evil_lib.runs.store import Record
from evil_lib.training.options import RunOptions

Item = TypeVar("Item")
Spelt = tuple[tuple[str, str], ...]  # options, and their values as text
Named = tuple[str, Spelt]  # a dataset or a method, with the options that tell it from others
# Runs that are averaged may differ in these. DomainBed's protocol gives each seed its own split.
MAY_DIFFER = {"data_seed", "test_domain", "data"}
# What DomainBed calls the options that its methods share.
OF_THE_NETWORK = ("resnet18", "resnet50_augmix", "vit", "freeze_bn")
SHARED = ("lr", "batch_size", "weight_decay", "data_augmentation", *OF_THE_NETWORK)
# They tell runs apart within a row, or change no result.
NOT_SETTINGS = {"dataset", "method", "seed", "trial", "log_every", "probes", "probe_samples"}
OF_EVERY_METHOD = {*RunOptions.names(), *SHARED} - NOT_SETTINGS


def label(name: str, options: Spelt) -> str:
    """Returns such a name as "evil (alpha=0.2, sparsity=0.6)"."""
    words = ", ".join(map("=".join, options))
    return f"{name} ({words})" if name and words else name or words


def varying(options: Iterable[Mapping[str, Any]]) -> set[str]:
    """Returns the names whose values are not the same in all these mappings."""
    first, *others = list(options) or [{}]
    return {name for other in others for name in {*first, *other} if first.get(name) != other.get(name)}


def read_config(cell: object) -> dict[str, Any]:
    """Returns the options in a cell of the column `config`. A row that is not of a run has none."""
    return json.loads(cell) if isinstance(cell, str) else {}


def shared_config(rows: Iterable[Mapping[str, Any]]) -> str:
    """Returns the column `config` for a mean of these rows: what is true of them all."""
    first, *others = (read_config(row.get("config")) for row in rows)
    return json.dumps({k: v for k, v in first.items() if all(other.get(k) == v for other in others)})


def one_row_each(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """Returns the tidy table with one row for each method, seed and `keys`.

    A method's name takes in its variant and, unless that is a key, its test domain. A run that is listed
    twice counts once, and rows that would still be pooled are refused.
    """
    table = table.reset_index(drop=True)
    table = table[~table.drop(columns=["image", "seconds"], errors="ignore").astype(str).duplicated()]
    for column, prefix in {"variant": "", "test_domain": "test_domain="}.items():
        if column in table and column not in keys and table[column].nunique(dropna=False) > 1:
            names = zip(table.method, table[column], strict=True)
            table = table.assign(method=[m if pd.isna(v) else f"{m} ({prefix}{v})" for m, v in names])
    identities = table.filter(["method", "seed", *keys])
    if "seed" in table and len(repeated := identities[identities.duplicated()]):
        shared = ", ".join(f"{name}={value}" for name, value in repeated.iloc[0].dropna().items())
        raise InputError(
            f"Several rows have {shared}, and would be pooled. Keep one, or name them apart, as in "
            "table.assign(method='evil, wider'). To choose among a search's trials, use compare."
        )
    if {"config", "method"} <= set(table):  # tables that were made apart and then joined have no variants
        apart = [key for key in keys if key != "test_domain"]  # test domains get averaged too
        kinds = table.filter(["method", *apart, "config"]).dropna(subset="config").drop_duplicates()
        for _, rows in kinds.groupby(list(kinds.columns[:-1]), dropna=False):
            if len(rows) > 1 and (unlike := varying(map(read_config, rows.config)) - MAY_DIFFER):
                raise InputError(
                    f"The rows of {rows.method.iloc[0]} differ in {', '.join(sorted(unlike))}, and would be "
                    "pooled. Make one table from all the runs, or name them apart."
                )
    return table


def data_options(record: Record) -> dict[str, Any]:
    """Returns the options of a run's data, and the start of its fingerprint as `content`."""
    stated = {name: record["config"][name] for name in record["data"]["options"]}
    return stated | {"content": record["data"]["fingerprint"][:6]}


def run_options(record: Record) -> dict[str, Any]:
    """Returns those of a run's options that every method has, and the library's version as `code`."""
    options = {name: value for name, value in record["config"].items() if name in OF_EVERY_METHOD}
    if weights := record["provenance"].get("weights"):  # one path may have held several files
        options["weights"] = f"{options['weights']} {weights[:6]}"
    # Nobody can tell from an edit whether it changed the numbers, so any edit keeps runs apart.
    sittings = [*record["provenance"].get("resumed_from", []), record["provenance"]]
    sources = [each["source"] for each in sittings]
    if all(sources):
        options["code"] = " then ".join(source[:6] for source in dict.fromkeys(sources))
    return options


def part_options(record: Record) -> dict[str, Any]:
    """Returns the options of a run's own method, and the version of any code of the user's."""
    others = {*NOT_SETTINGS, *OF_EVERY_METHOD, *record["data"]["options"]}
    options = {name: value for name, value in record["config"].items() if name not in others}
    return options | {f"code of {name}": code[:6] for name, code in record["own_code"].items()}


def data_in_words(name: str, source: str, recipe: str) -> str:
    return f"{name} from the {source}. {recipe}".strip()


def config_of(record: Record) -> str:
    """Returns the column `config`: all that sets a run's result but its seed, as JSON."""
    config, data = record["config"], record["data"]
    about = {"dataset": config["dataset"], "method": config["method"]}
    if "source" in data:  # DomainBed's runs have none
        about["data"] = data_in_words(config["dataset"], data["source"], data["recipe"])
    of_data = {name: config[name] for name in sorted(data["options"])}
    return json.dumps(about | of_data | run_options(record) | part_options(record), ensure_ascii=False)


class Places(NamedTuple):
    """The names of the options that tell some runs apart."""

    of_data: set[str]
    shared: set[str]  # every method has these options
    own: Mapping[str, set[str]]  # by method

    def setting(self, record: Record) -> Spelt:
        """Returns the options that tell the run's setting from the others."""
        return spelt(data_options(record), self.of_data) + spelt(run_options(record), self.shared)

    def row(self, record: Record) -> Spelt:
        """Returns the options that tell the run from its method's other runs in that setting."""
        return spelt(part_options(record), self.own[record["config"]["method"]])

    def row_name(self, record: Record) -> str:
        return label(record["config"]["method"], self.row(record))


def place_of(records: Sequence[Record]) -> Places:
    """Returns what tells these runs apart, other than their datasets, methods, seeds and trials."""
    by_method = grouped(records, "method")
    shared = {name for runs in by_method.values() for name in varying(map(run_options, runs))}
    shared |= varying(map(run_options, records)) & {"selection"}  # an oracle is never paired with others
    own = {method: varying(map(part_options, runs)) for method, runs in by_method.items()}
    of_data = varying(map(data_options, records))
    same_options = grouped(records, lambda record: spelt(data_options(record), of_data - {"content"}))
    # The content's hash is shown only where nothing else explains it, as when a folder was edited.
    if not any(varying(map(data_options, same)) for same in same_options.values()):
        of_data.discard("content")
    if all(record["config"].get("data_seed") == record["config"]["seed"] for record in records):
        of_data.discard("data_seed")  # DomainBed's protocol gives each seed its own split
    return Places(of_data, shared, own)


def comparable(records: Iterable[Record]) -> list[Record]:
    """Returns copies that do not differ by their age, by what a search drew, or by their folder's name."""
    copies = [record | {"config": dict(record["config"]), "data": dict(record["data"])} for record in records]
    _fill_in_newer_options(copies)
    _name_same_data_alike(copies)
    for runs in grouped(copies, lambda each: (each["config"]["dataset"], each["config"]["method"])).values():
        drawn = {name for run in runs if run["config"]["trial"] for name in run["searched"]}
        for run in runs:  # a value that was set stays
            run.setdefault("drawn", {name: run["config"].get(name) for name in run["searched"]})
            run["config"] |= dict.fromkeys(drawn.intersection(run["searched"]), "searched")
    return copies


def usual_options(dataset: str, method: str) -> dict[str, Any]:
    """Returns the declared defaults of the dataset, of every run, and of the method's parts."""
    classes: list[type[Options]] = [RunOptions]
    for part in method.split("+"):
        with suppress(InputError):  # a user's own part need not be registered
            classes += option_classes(part)
    return declared_defaults(dataset, classes)


def _fill_in_newer_options(records: list[Record]) -> None:
    """A run that was stored before an option existed had its default."""
    defaults = cache(usual_options)
    ours = [record for record in records if record["provenance"]["source"]]
    stated = {(name, str(value)) for record in ours for name, value in record["config"].items()}
    of_data = {name for record in ours for name in record["data"]["options"]}
    for record in ours:
        config, data = record["config"], record["data"]
        usual = defaults(config["dataset"], config["method"])
        newer = {k: v for k, v in usual.items() if k not in config and (k, str(v)) in stated}
        config |= newer
        data["options"] = {*data["options"], *newer.keys() & of_data}


def _name_same_data_alike(records: list[Record]) -> None:
    """A folder that was renamed goes by all its names."""
    names: dict[str, set[str]] = {}
    by_content = grouped(records, lambda each: (each["data"]["fingerprint"], *each["data"]["classes"]))
    for same in by_content.values():
        joined = {other for name in grouped(same, "dataset") for other in names.get(name, [name])}
        names |= dict.fromkeys(joined, joined)
    for record in records:
        record["config"]["dataset"] = " = ".join(sorted(names[record["config"]["dataset"]]))


def grouped(items: Iterable[Item], by: str | Callable[[Item], Any]) -> dict[Any, list[Item]]:
    """Returns the items by their value of a function. For records, `by` may name an option instead."""
    key: Callable[[Any], Any] = (lambda record: record["config"][by]) if isinstance(by, str) else by
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def spelt(options: Mapping[str, Any], names: set[str]) -> Spelt:
    """Returns the options that have these names, in order, with their values as text."""
    values = ((name, options[name]) for name in sorted(names) if name in options)
    return tuple((name, ",".join(map(str, v)) if isinstance(v, list) else str(v)) for name, v in values)
