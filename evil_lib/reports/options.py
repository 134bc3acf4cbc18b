"""A record's options, and those that tell it from other records."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from data_prep.support.errors import InputError
from data_prep.support.options import Options
from evil_lib.reports.domainbed import SHARED
from evil_lib.reports.names import Spelt, varying
from evil_lib.runs.config import declared_defaults, option_classes
from evil_lib.runs.store import Record
from evil_lib.training.options import RunOptions

# They tell runs apart within a row, or change no result.
NOT_SETTINGS = {"dataset", "method", "seed", "trial", "log_every", "probes", "probe_samples"}
OF_EVERY_METHOD = {*RunOptions.names(), *SHARED} - NOT_SETTINGS


def data_options(record: Record) -> dict[str, Any]:
    stated = {name: record["config"][name] for name in record["data"]["options"]}
    return stated | {"content": record["data"]["fingerprint"][:6]}


def run_options(record: Record) -> dict[str, Any]:
    options = {name: value for name, value in record["config"].items() if name in OF_EVERY_METHOD}
    if weights := record["provenance"].get("weights"):  # one path may have held several files
        options["weights"] = f"{options['weights']} {weights[:6]}"
    # Nobody can tell from an edit whether it changed the numbers, so any edit keeps runs apart.
    sources = [
        each["source"] for each in (*record["provenance"].get("resumed_from", []), record["provenance"])
    ]
    if all(sources):
        options["code"] = " then ".join(source[:6] for source in dict.fromkeys(sources))
    return options


def part_options(record: Record) -> dict[str, Any]:
    others = {*NOT_SETTINGS, *OF_EVERY_METHOD, *record["data"]["options"]}
    options = {name: value for name, value in record["config"].items() if name not in others}
    return options | {f"code of {name}": code[:6] for name, code in record["own_code"].items()}


def data_in_words(name: str, source: str, recipe: str) -> str:
    return f"{name} from the {source}. {recipe}".strip()


def config_of(record: Record) -> str:
    """The column `config`: all that sets a run's result but its seed, as JSON."""
    config, data = record["config"], record["data"]
    about = {"dataset": config["dataset"], "method": config["method"]}
    if "source" in data:  # DomainBed's runs have none
        about["data"] = data_in_words(config["dataset"], data["source"], data["recipe"])
    of_data = {name: config[name] for name in sorted(data["options"])}
    return json.dumps(about | of_data | run_options(record) | part_options(record), ensure_ascii=False)


def place_of(records: Sequence[Record]) -> Callable[[Record], tuple[Spelt, Spelt]]:
    """What gives one of these records the options of its setting, and those of its row there."""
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
    return lambda record: (
        spelt(data_options(record), of_data) + spelt(run_options(record), shared),
        spelt(part_options(record), own[record["config"]["method"]]),
    )


def comparable(records: Iterable[Record]) -> list[Record]:
    """Copies that do not differ by their age, by what a search drew, or by their folder's name."""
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
    """The declared defaults of the dataset, of every run, and of the method's parts."""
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


def grouped(records: Iterable[Record], by: str | Callable[[Record], Any]) -> dict[Any, list[Record]]:
    """By an option, or by a function."""
    groups = defaultdict(list)
    for record in records:
        groups[record["config"][by] if isinstance(by, str) else by(record)].append(record)
    return groups


def spelt(options: Mapping[str, Any], names: set[str]) -> Spelt:
    values = ((name, options[name]) for name in sorted(names) if name in options)
    return tuple((name, ",".join(map(str, v)) if isinstance(v, list) else str(v)) for name, v in values)
