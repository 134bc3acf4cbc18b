"""Means over seeds, and differences paired by seed."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import pandas as pd

MEANS = ("density", "validation_accuracy", "worst_group_accuracy", "test_accuracy")
BySeed = Mapping[int, Mapping[str, Any]]


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean; NaN from a single value."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return math.nan, math.nan
    half = stdtrit(len(values) - 1, 0.975) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - half, fmean(values) + half


def describe(runs: BySeed, baseline: BySeed) -> dict[str, Any]:
    """One method's row. Only the seeds that the baseline has too enter the difference."""
    accuracies = {seed: runs[seed]["test_accuracy"] for seed in sorted(runs)}
    differences = [
        value - baseline[seed]["test_accuracy"] for seed, value in accuracies.items() if seed in baseline
    ]
    low, high = interval(differences)
    return {
        "selection": ", ".join(dict.fromkeys(run.get("selection", "not stated") for run in runs.values())),
        "seeds": len(runs),
        **{name: fmean(run[name] for run in runs.values()) for name in MEANS},
        "test_sd": stdev(accuracies.values()) if len(runs) > 1 else math.nan,
        "difference": fmean(differences) if differences else math.nan,
        "difference_low": low,
        "difference_high": high,
        **{f"seed {seed}": value for seed, value in accuracies.items()},
    }


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """From `scores`: each method's means, and its paired difference in test accuracy from the first.

    >>> table = pd.DataFrame({"method": ["erm", "evil"] * 2, "seed": [0, 0, 1, 1], "selection": "last step"})
    >>> table = table.assign(**dict.fromkeys(MEANS, [0.5, 0.6, 0.7, 0.9]))
    >>> float(summarise(table).difference["evil"].round(2))
    0.15
    """
    by_method = {
        method: {int(run["seed"]): run for run in rows.to_dict("records")}
        for method, rows in table.groupby("method", sort=False)
    }
    baseline = next(iter(by_method.values()))
    summary = {method: describe(runs, baseline) for method, runs in by_method.items()}
    return pd.DataFrame.from_dict(summary, orient="index").rename_axis("method")
