"""Final accuracies, and EVIL's course through training."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evil_lib.plots.style import COLOURS, GREY, curve, curves_by_method, panels, styled
from evil_lib.reports.statistics import summarise

LONGEST_IN_LABEL = 13


@styled
def comparison(scores: pd.DataFrame) -> Figure:
    """From `tables.scores`: each seed's accuracy, and each method's paired gain over the first.

    >>> import data_prep, evil_lib.reports.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> comparison(evil_lib.reports.tables.scores([run]))
    <Figure size ...>
    """
    summary = summarise(scores)
    methods, rows = list(summary.index), range(len(summary))
    figure, (average, worst, gain) = panels(1, 3, height=1.4 + 0.3 * len(methods), sharey=True)
    for axes, column, label in (
        (average, "test_accuracy", "Test accuracy (%)"),
        (worst, "worst_group_accuracy", "Worst-group test accuracy (%)"),
    ):
        axes.plot(100 * scores[column], scores.method.map(methods.index), "o", color=COLOURS[0], alpha=0.5)
        axes.plot(100 * summary[column], rows, "|", color="black", markersize=14, markeredgewidth=1.5)
        axes.set(xlabel=label, title="Seeds and their mean")
    if not scores.worst_group_accuracy.any():  # or the axis would run below zero
        worst.set(xlim=(-0.5, 10))
    others = 100 * summary.iloc[1:].select_dtypes("number")
    gain.axvline(0, color=GREY, linewidth=0.8)
    gain.hlines(rows[1:], others.difference_low, others.difference_high, color=COLOURS[1])
    gain.plot(others.difference, rows[1:], "o", color=COLOURS[1])
    for axes in figure.axes:
        axes.locator_params("x", nbins=5)
    baseline = methods[0] if len(methods[0]) <= LONGEST_IN_LABEL else "the first row"
    gain.set(xlabel=f"Gain over {baseline} (points)", title="Paired, with its 95% interval")
    average.set(yticks=rows, yticklabels=methods, ylim=(len(methods) - 0.5, -0.5), ylabel="Method")
    return figure


@styled
def evil_training(course: pd.DataFrame) -> Figure:
    """From `tables.histories` and `tables.events`, concatenated: accuracy, swaps and the domain head.

    >>> import data_prep, evil_lib.reports.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> evil_training(pd.concat([run.history, run.events], ignore_index=True).assign(method="evil"))
    <Figure size ...>
    """
    figure, (accuracy, swapped, head) = panels(1, 3, sharex=True)
    curves_by_method(accuracy, course.dropna(subset="validation_accuracy"), "validation_accuracy")
    accuracy.set(xlabel="Step", ylabel="Validation accuracy", title="The task")
    swaps = course[course.event == "swap"]
    curve(swapped, swaps, "step", "swapped", color=COLOURS[1], marker="o")
    swapped.set(xlabel="Step", ylabel="Weights exchanged", title="The swaps")
    curve(head, swaps, "step", "head_accuracy", color=COLOURS[1], marker="o", label="domain head")
    curve(head, swaps, "step", "head_chance", color=GREY, linestyle="--", label="chance")
    head.set(xlabel="Step", ylabel="Held-out domain accuracy", ylim=(0, 1), title="The pruned subnetwork")
    for axes in (accuracy, head):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
