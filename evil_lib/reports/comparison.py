"""Sorting runs into rows, so that only like is pooled with like and paired with like.

A *setting* is a dataset with the options that its methods share. A *row* is a method in a setting, with any
of its own options that differ between its runs. A row has one run a seed: the best of that seed's trials.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import pandas as pd

from data_prep.support.errors import unknown
from evil_lib.reports.entries import Entry
from evil_lib.reports.statistics import MEANS, describe

Setting = tuple[str, tuple[tuple[str, str], ...]]
Rows = dict[str, dict[int, dict[str, Any]]]  # by method, then by seed
IN_TITLE = {"test_domain", "bias", "paint", "digits", "objects", "image_size"}
NO_WIDTH = (
    "An interval has no width, because every seed gave the same difference. "
    "That is no sign of certainty: the test set may be too small, or the runs too short."
)


def tabulate(entries: Sequence[Entry], baseline: str | None, notes: Iterable[str] = ()) -> pd.DataFrame:
    """The baseline is each setting's first row unless it is named."""
    notes, settings = list(notes), {}  # type: ignore[var-annotated]
    for dataset, members in _grouped(entries, lambda entry: entry.dataset).items():
        settings |= _settings(dataset, _without_searched(members), notes)
    settings |= _averages(settings)
    if baseline is not None and not any(baseline in rows for rows in settings.values()):
        raise unknown("baseline", baseline, {method for rows in settings.values() for method in rows})
    summary = {}
    for (dataset, options), rows in settings.items():
        base = baseline or next(iter(rows))
        trials = {method: min(run["trials"] for run in runs.values()) for method, runs in rows.items()}
        notes += ["The methods did not all have the same number of trials."] * (len(set(trials.values())) > 1)
        if any(runs.keys() != rows.get(base, runs).keys() for runs in rows.values()):
            notes.append("Seeds differ between methods. A difference uses those that the baseline has too.")
        for method, runs in rows.items():
            row = {"baseline": base, "trials": trials[method]} | describe(runs, rows.get(base, {}))
            summary[_label(dataset, options), method] = row
            if method != base and math.isclose(row["difference_low"], row["difference_high"], abs_tol=1e-9):
                notes.append(NO_WIDTH)
    if len({entry.code for entry in entries} - {""}) > 1:
        notes.append("The runs were made by different versions of the code.")
    table = pd.DataFrame(
        list(summary.values()), pd.MultiIndex.from_tuples(summary, names=["setting", "method"])
    )
    seeds = sorted((name for name in table if name.startswith("seed ")), key=lambda name: int(name[5:]))
    table = table[[name for name in table if name not in seeds] + seeds]
    if len(settings) == 1:
        notes.insert(0, f"Data: {_title(entries[0])}.")
        table = table.droplevel("setting")
    table.attrs["notes"] = list(dict.fromkeys(notes))
    return table


def _settings(dataset: str, entries: list[Entry], notes: list[str]) -> dict[Setting, Rows]:
    by_method = _grouped(entries, lambda entry: entry.method)
    shared = {name for runs in by_method.values() for name in _varying(run.run_options for run in runs)}
    differing = _varying(entry.run_options for entry in entries)
    shared |= differing & {"selection"}  # an oracle is never paired with an honest run
    if uneven := sorted(differing - shared):
        notes.append(f"On {dataset}, the methods differ in: {', '.join(uneven)}.")
    own = {method: _varying(run.part_options for run in runs) for method, runs in by_method.items()}
    of_data = _varying_data(entries)
    settings: dict[Setting, Rows] = defaultdict(lambda: defaultdict(dict))

    def place(entry: Entry) -> tuple[Setting, str, int]:
        options = _picked(entry.data_options, of_data) + _picked(entry.run_options, shared)
        return (
            (dataset, options),
            _label(entry.method, _picked(entry.part_options, own[entry.method])),
            entry.seed,
        )

    for (setting, method, seed), trials in _grouped(entries, place).items():
        repeats = _grouped(trials, lambda entry: entry.trial).values()
        if any(other.score != same[0].score for same in repeats for other in same):
            notes.append(
                f"{method} has runs with the same settings and seed but other results. The first counts."
            )
        best = max((same[0] for same in repeats), key=lambda entry: (entry.score, -entry.trial))
        settings[setting][method][seed] = {**best.measures, "trials": len({entry.trial for entry in trials})}
    return dict(sorted(settings.items()))


def _varying_data(entries: list[Entry]) -> set[str]:
    names = _varying(entry.data_options for entry in entries)
    same_options = _grouped(entries, lambda entry: _picked(entry.data_options, names - {"content"}))
    # The content's hash is shown only where nothing else explains it, as when a folder was edited.
    if not any(_varying(entry.data_options for entry in same) for same in same_options.values()):
        names.discard("content")
    # DomainBed's protocol gives each seed its own split.
    return names - {"data_seed"} if all(e.data_options.get("data_seed") == e.seed for e in entries) else names


def _without_searched(entries: list[Entry]) -> list[Entry]:
    """Hides the values that a search varied, so that its trials fall into one row. Set values stay."""
    drawn: dict[str, set[str]] = defaultdict(set)
    for entry in (entry for entry in entries if entry.trial):
        drawn[entry.method] |= entry.searched

    def hide(options: Mapping[str, Any], entry: Entry) -> dict[str, Any]:
        varied = entry.searched & drawn[entry.method]
        return {name: "searched" if name in varied else value for name, value in options.items()}

    return [
        replace(e, run_options=hide(e.run_options, e), part_options=hide(e.part_options, e)) for e in entries
    ]


def _averages(settings: Mapping[Setting, Rows]) -> dict[Setting, Rows]:
    """Over the test domains, for each method and seed that has them all."""
    families: dict[Setting, list[Rows]] = defaultdict(list)
    for (dataset, options), rows in settings.items():
        families[dataset, tuple((k, "" if k == "test_domain" else v) for k, v in options)].append(rows)
    averages: dict[Setting, Rows] = defaultdict(lambda: defaultdict(dict))
    for (dataset, options), family in families.items():
        setting = (
            dataset,
            tuple((k, f"average of {len(family)}" if k == "test_domain" else v) for k, v in options),
        )
        for method, runs in family[0].items() if len(family) > 1 else ():
            for seed in (seed for seed in runs if all(seed in rows.get(method, ()) for rows in family)):
                means = {name: fmean(rows[method][seed][name] for rows in family) for name in MEANS}
                averages[setting][method][seed] = runs[seed] | means
    return averages


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], Any]) -> dict[Any, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _varying(options: Iterable[Mapping[str, Any]]) -> set[str]:
    first, *others = options
    return {
        name for other in others for name in first.keys() | other.keys() if first.get(name) != other.get(name)
    }


def _picked(options: Mapping[str, Any], names: set[str]) -> tuple[tuple[str, str], ...]:
    values = ((name, options[name]) for name in sorted(names) if name in options)
    return tuple((name, ",".join(map(str, v)) if isinstance(v, list) else str(v)) for name, v in values)


def _label(name: str, options: Sequence[tuple[str, str]]) -> str:
    return f"{name} ({', '.join(map('='.join, options))})" if options else name


def _title(entry: Entry) -> str:
    telling = {name for name, value in entry.data_options.items() if value is not None}
    return _label(entry.dataset, _picked(entry.data_options, telling & IN_TITLE))
