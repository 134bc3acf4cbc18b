"""Sorting runs into rows, so that only like is pooled with like and paired with like.

A *setting* is a dataset with the options that its methods share. A *row* is a method in a setting, with any
of its own options that differ between its runs. A row has one run a seed: the best of that seed's trials.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from evil_lib.reports.names import Named, label, varying
from evil_lib.reports.options import (
    comparable,
    config_of,
    data_options,
    grouped,
    place_of,
    run_options,
    spelt,
)
from evil_lib.reports.statistics import Rows, accuracy_columns, summary
from evil_lib.runs.run import caveats
from evil_lib.runs.store import Record

IN_TITLE = {"test_domain", "bias", "paint", "digits", "objects", "image_size"}


def tabulate(records: Sequence[Record], baseline: str | None, notes: Iterable[str] = ()) -> pd.DataFrame:
    notes, records = list(notes), comparable(records)
    settings: dict[Named, Rows] = {}
    for dataset, members in sorted(grouped(records, "dataset").items()):
        settings |= _settings(dataset, members, notes)
    if len({run_options(record).get("code") for record in records} - {None}) > 1:
        notes.append(
            "The runs were made by different versions of the code, and no row averages over versions. "
            "To have all seeds in one row, train them again in a new folder."
        )
    if len(settings) == 1:
        stated = {name: value for name, value in data_options(records[0]).items() if value is not None}
        notes.insert(0, f"Data: {label(records[0]['config']['dataset'], spelt(stated, IN_TITLE))}.")
    return summary(settings, baseline, notes)


def measures(record: Record) -> dict[str, Any]:
    """`score` is what trials are chosen by."""
    score = "oracle_accuracy" if "oracle_accuracy" in record else "validation_accuracy"
    if record.get("uses_groups") and record["config"].get("selection") == "worst-group":
        score = (
            "balanced_validation_accuracy"  # plain accuracy would favour the trial that takes the shortcut
        )
    return accuracy_columns(record) | {
        "density": float(record["density"]),
        "config": config_of(record),
        "selection": record["selection"],
        "score": float(record[score]),
        "test_domain": record["config"].get("test_domain"),
        **caveats(record),
    }


def _settings(dataset: str, records: list[Record], notes: list[str]) -> dict[Named, Rows]:
    place = place_of(records)
    settings: dict[Named, Rows] = defaultdict(lambda: defaultdict(dict))
    for options, members in sorted(grouped(records, lambda record: place(record)[0]).items()):
        if uneven := ", ".join(sorted(varying(map(run_options, members)))):
            notes.append(f"On {dataset}, the methods differ in: {uneven}.")
        for own, runs in grouped(members, lambda each: (each["config"]["method"], place(each)[1])).items():
            for seed, trials in grouped(runs, "seed").items():
                settings[dataset, options][label(*own)][seed] = _best(label(*own), trials, notes)
    return settings


def _best(method: str, trials: list[Record], notes: list[str]) -> dict[str, Any]:
    tried = [same for _, same in sorted(grouped(trials, "trial").items())]
    if any(len({(run["score"], run["test_accuracy"]) for run in map(measures, same)}) > 1 for same in tried):
        notes.append(f"{method} has runs with equal settings and seed but other results. The first counts.")
    candidates = [same[0] for same in tried]
    best = max(candidates, key=lambda record: measures(record)["score"])
    return measures(best) | {"trials": len(tried), "winner": _winner(best, candidates)}


def _winner(best: Record, candidates: list[Record]) -> str | None:
    """Its trial, and its values of the options in which the trials differ."""
    if len(candidates) == 1:
        return None
    values = {name: f"{v:.3g}" if isinstance(v, float) else v for name, v in best["drawn"].items()}
    differing = spelt(values, varying(record["drawn"] for record in candidates))
    return label(f"trial {best['config']['trial']}", differing)
