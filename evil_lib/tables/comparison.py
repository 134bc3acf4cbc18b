"""Means over seeds, and differences paired by seed."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

import pandas as pd

from data_prep.support.errors import unknown
from evil_lib.runs.run import accuracy_of, balanced_accuracy, caveats
from evil_lib.runs.store import Record
from evil_lib.tables.identity import (
    Named,
    comparable,
    config_of,
    data_options,
    grouped,
    label,
    one_row_each,
    place_of,
    run_options,
    shared_config,
    spelt,
    varying,
)
from evil_lib.training.evaluation import Accuracy

MEANS = ("density", "validation_accuracy", "worst_group_accuracy", "test_accuracy")
# Each has the columns NAME_accuracy, NAME_low, NAME_high and NAME_images.
ACCURACIES = ("validation", "worst_group", "test", "balanced_test")
FLAGS = ("uses_groups", "worst_group_by_class", "uneven_classes")
CAVEATS = (*FLAGS, "untested_classes")  # columns only where some run has them
BETWEEN_SEEDS = " | "
LEVELS = ["setting", "method"]
Rows = dict[str, dict[int, dict[str, Any]]]  # runs' measures by method, then by seed
NO_WIDTH = (
    "An interval has no width, because every seed gave the same difference. "
    "That is no sign of certainty: the test set may be too small, or the runs too short."
)
UNCOUNTED = (
    "An accuracy without an interval is from runs that did not record their count of images. "
    "Nor do they say whether the classes were uneven, or all tested."
)


class Effect(NamedTuple):
    """A mean with Student's 95% interval, which is NaN from a single seed."""

    mean: float
    low: float
    high: float
    seeds: int

    @staticmethod
    def of(values: Collection[float]) -> "Effect":
        from scipy.special import stdtrit

        mean, count = fmean(values) if values else math.nan, len(values)
        half = stdtrit(count - 1, 0.975) * stdev(values) / math.sqrt(count) if count > 1 else math.nan
        return Effect(mean, mean - half, mean + half, count)

    def __format__(self, digits: str) -> str:
        return "{} [{}, {}]".format(*(format(value, f"+{digits or '.1f'}") for value in self[:3]))


def as_columns(name: str, accuracy: Accuracy) -> dict[str, float]:
    return {f"{name}_{field}": value for field, value in accuracy._asdict().items()}


def from_columns(name: str, row: Mapping[Any, Any]) -> Accuracy:
    """One of `ACCURACIES` in a table's row, with NaN for any column that the table lacks."""
    return Accuracy(*(row.get(f"{name}_{field}", math.nan) for field in Accuracy._fields))


def accuracy_columns(record: Record) -> dict[str, float]:
    """A run's `ACCURACIES`, each with its interval and its count of images."""
    columns: dict[str, float] = {}
    for name in ACCURACIES:
        found = balanced_accuracy(record) if name == "balanced_test" else accuracy_of(record, name)
        columns |= as_columns(name, found)
    return columns


def differences(ours: Mapping[int, float], theirs: Mapping[int, float]) -> dict[int, float]:
    """By seed, for the seeds that both have."""
    return {seed: ours[seed] - theirs[seed] for seed in ours if seed in theirs}


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """From `scores`: each method's means, and its paired difference in test accuracy from the first.

    Several test domains get rows of their own and of their average, as in `compare`.

    >>> table = pd.DataFrame({"method": ["erm", "evil"] * 2, "seed": [0, 0, 1, 1], "selection": "last step"})
    >>> table = table.assign(**dict.fromkeys(MEANS, [0.5, 0.6, 0.7, 0.9]))
    >>> float(summarise(table).difference["evil"].round(2))
    0.15
    """
    return summary(by_test_domain(table))


def by_test_domain(scores: pd.DataFrame) -> dict[Named, Rows]:
    settings: dict[Named, Rows] = defaultdict(lambda: defaultdict(dict))
    for run in one_row_each(scores, "test_domain").to_dict("records"):
        setting = "", (("test_domain", str(run.get("test_domain"))),)
        settings[setting][run["method"]][int(run["seed"])] = {"trials": 1, "selection": "not stated"} | run
    return settings


def summary(
    settings: Mapping[Named, Rows], baseline: str | None = None, notes: Iterable[str] = ()
) -> pd.DataFrame:
    """A row for each setting and method. The baseline is each setting's first unless it is named."""
    notes = list(notes)
    described: dict[tuple[str, str], dict[str, Any]] = {}
    if baseline is not None and not any(baseline in rows for rows in settings.values()):
        raise unknown("baseline", baseline, {method for rows in settings.values() for method in rows})
    places = {}
    for setting, rows in with_averages(settings, notes).items():
        places[label(*setting)] = _place(setting, rows, average=setting not in settings)
        base = baseline or next(iter(rows))
        found = {method: _describe(rows, method, base) for method in rows}
        described |= {(label(*setting), method): row for method, row in found.items()}
        if len({row["trials"] for row in found.values()}) > 1:
            notes.append("The methods did not all have the same number of trials.")
        if any(runs.keys() != rows.get(base, runs).keys() for runs in rows.values()):
            notes.append("Seeds differ between methods. A difference uses those that the baseline has too.")
        others = (row for method, row in found.items() if method != base)
        if any(math.isclose(row["difference_low"], row["difference_high"], abs_tol=1e-9) for row in others):
            notes.append(NO_WIDTH)
    table = pd.DataFrame(described.values(), pd.MultiIndex.from_tuples(described, names=LEVELS))
    seeds = sorted((name for name in table if name.startswith("seed ")), key=lambda name: int(name[5:]))
    occasional = [name for name in (*CAVEATS, "winners") if table[name].any()]
    usual = [name for name in table if name not in (*seeds, *CAVEATS, "winners")]
    table = table[usual + occasional + seeds]
    if table.test_images.isna().any():
        notes.append(UNCOUNTED)
    table.attrs = {"notes": list(dict.fromkeys(notes)), "places": places}
    return table if len(settings) > 1 else table.droplevel("setting")


def _place(setting: Named, rows: Rows, average: bool) -> tuple[str, str]:
    """The table and the column that a setting has in the paper's layout."""
    others = tuple(option for option in setting[1] if option[0] != "test_domain")
    domain = next(run for runs in rows.values() for run in runs.values()).get("test_domain")
    return label(setting[0], others), "Average" if average else "Test" if pd.isna(domain) else str(domain)


def _caveats(runs: Collection[Mapping[str, Any]]) -> dict[str, Any]:
    untested = dict.fromkeys(run.get("untested_classes") for run in runs)
    return {name: any(run.get(name) is True for run in runs) for name in FLAGS} | {
        "untested_classes": " or ".join(names for names in untested if names and isinstance(names, str))
    }


def _over_seeds(runs: Collection[Mapping[str, Any]]) -> dict[str, float]:
    """The means. Seeds share their test images, so more seeds do not narrow an interval."""
    columns = {"density": fmean(run["density"] for run in runs)}
    for name in ACCURACIES:
        accuracies, lows, highs, images = zip(*(from_columns(name, run) for run in runs), strict=True)
        fewest = pd.Series(images).min(skipna=False)  # the worst group may be another with each seed
        columns |= as_columns(name, Accuracy(fmean(accuracies), fmean(lows), fmean(highs), fewest))
    return columns


def _over_domains(runs: Collection[Mapping[str, Any]]) -> dict[str, Any]:
    """One seed's means. Each test domain has images of its own, but they share their validation images."""
    columns = _over_seeds(runs)
    for name in (name for name in ACCURACIES if name != "validation"):
        columns |= as_columns(name, Accuracy.mean([from_columns(name, run) for run in runs]))
    return columns | _caveats(runs) | {"winner": None, "config": shared_config(runs)}


def _describe(rows: Rows, method: str, baseline: str) -> dict[str, Any]:
    ours = {seed: run["test_accuracy"] for seed, run in rows[method].items()}
    theirs = {seed: run["test_accuracy"] for seed, run in rows.get(baseline, {}).items()}
    winners = (
        f"seed {seed}: {run['winner']}" for seed, run in sorted(rows[method].items()) if run.get("winner")
    )
    runs, gain = rows[method].values(), Effect.of(differences(ours, theirs).values())
    means = _over_seeds(runs)
    return {
        "baseline": baseline,
        "trials": min(run["trials"] for run in runs),
        "selection": ", ".join(dict.fromkeys(run["selection"] for run in runs)),
        "seeds": len(runs),
        **{name: means[name] for name in MEANS},
        "test_sd": stdev(ours.values()) if len(runs) > 1 else math.nan,
        "difference": gain.mean,
        "difference_low": gain.low,
        "difference_high": gain.high,
        **means,
        "config": shared_config(runs),
        **_caveats(runs),
        "winners": BETWEEN_SEEDS.join(winners) or None,
        **{f"seed {seed}": value for seed, value in ours.items()},
    }


def with_averages(settings: Mapping[Named, Rows], notes: list[str]) -> dict[Named, Rows]:
    """Adds a setting for the mean over the test domains, with each method and seed that has them all."""

    def on_domain(setting: Named, domain: str) -> Named:
        return setting[0], tuple((k, domain if k == "test_domain" else v) for k, v in setting[1])

    families: dict[Named, list[Rows]] = defaultdict(list)
    for setting, rows in settings.items():
        families[on_domain(setting, "")].append(rows)
    averages: dict[Named, Rows] = defaultdict(lambda: defaultdict(dict))
    for setting, family in (each for each in families.items() if len(each[1]) > 1):
        for method, seed in ((name, seed) for rows in family for name in rows for seed in rows[name]):
            runs = [rows[method][seed] for rows in family if seed in rows.get(method, ())]
            if len(runs) < len(family):
                notes.append(f"The average leaves out the seeds of {method} that lack a test domain.")
                continue
            average = min(runs, key=lambda run: run["trials"]) | _over_domains(runs)
            averages[on_domain(setting, f"average of {len(family)}")][method][seed] = average
    return {**settings, **averages}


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
