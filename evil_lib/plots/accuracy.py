"""Final accuracies, and EVIL's course through training."""

import textwrap
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evil_lib.plots.style import COLOURS, GREY, curve, curves_by_method, palette, panels, styled
from evil_lib.tables.comparison import Rows, by_test_domain, summary, with_averages
from evil_lib.tables.identity import one_row_each

LONGEST_IN_LABEL = 13


@styled
def comparison(scores: pd.DataFrame) -> Figure:
    """From `tables.scores` or `compare`: each seed's accuracy, and each method's paired gain.

    Each test domain or other setting has a row of panels, and so has the domains' average.

    >>> import data_prep, evil_lib.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> comparison(evil_lib.tables.scores([run]))
    <Figure size ...>
    """
    settings = {} if "difference" in scores else by_test_domain(scores)
    table = summary(settings).reset_index() if settings else scores
    blocks = list(table.groupby("setting", sort=False)) if "setting" in table else [("", table)]
    # `compare` keeps only the mean of the worst group.
    seeds = list(with_averages(settings, []).values()) or [{}] * len(blocks)
    heights = [1.6 + 0.3 * len(rows) for _, rows in blocks]
    figure, grid = panels(len(blocks), 3, sum(heights), sharey="row", height_ratios=heights)
    for row, ((setting, rows), runs) in enumerate(zip(blocks, seeds, strict=True)):
        _compare(grid[3 * row : 3 * row + 3], rows.reset_index(drop=True), runs)
        if setting:
            grid[3 * row].set_title(f"{setting}\n", loc="left")
    return figure


def _compare(grid: Sequence[Axes], table: pd.DataFrame, runs: Rows) -> None:
    average, worst, gain = grid
    percent, baseline = 100 * table.select_dtypes("number"), table.baseline[0]
    in_test = table.filter(regex=r"^seed \d").itertuples(index=False)
    in_worst = ([run["worst_group_accuracy"] for run in runs.get(name, {}).values()] for name in table.method)
    for axes, by_method, column, label in (
        (average, in_test, "test_accuracy", "Test accuracy (%)"),
        (worst, in_worst, "worst_group_accuracy", "Worst-group test accuracy (%)"),
    ):
        dots = pd.Series(map(list, by_method)).explode().dropna()
        axes.plot(100 * dots, dots.index, "o", color=COLOURS[0], alpha=0.5)
        axes.plot(percent[column], table.index, "|", color="black", markersize=14, markeredgewidth=1.5)
        axes.set(xlabel=label, title="Seeds and their mean" if len(dots) else "The mean over seeds")
        _add_images(axes, table, column.removesuffix("_accuracy"))
    _add_classes(average, table)
    if not table.worst_group_accuracy.any():
        worst.set(xlim=(-0.5, 10))  # or the axis would run below zero
        note = "In every run, some\ngroup has no\nright answer."
        worst.text(0.55, 0.5, note, ha="center", va="center", color=GREY, transform=worst.transAxes)
    others = percent[table.method != baseline]
    gain.axvline(0, color=GREY, linewidth=0.8)
    gain.hlines(others.index, others.difference_low, others.difference_high, color=COLOURS[1])
    gain.plot(others.difference, others.index, "o", color=COLOURS[1])
    for axes in grid:
        axes.locator_params("x", nbins=5)
    if len(baseline) > LONGEST_IN_LABEL and baseline == table.method[0]:
        baseline = "the first row"
    gain.set(xlabel=f"Gain over {baseline} (points)", title="Paired, with its 95% interval")
    average.set(yticks=table.index, yticklabels=table.method, ylim=(len(table) - 0.5, -0.5), ylabel="Method")


def _add_images(axes: Axes, table: pd.DataFrame, name: str) -> None:
    """The count of images, and a bar for the interval that they allow."""
    if (counts := table.get(f"{name}_images", pd.Series()).dropna()).empty:
        return
    lows, highs = (100 * table[f"{name}_{end}"] for end in ("low", "high"))
    axes.hlines(table.index, lows, highs, color=GREY, alpha=0.25, linewidth=7, zorder=0)
    sizes = " to ".join(dict.fromkeys(f"{count:,.0f}" for count in (counts.min(), counts.max())))
    axes.set_xlabel(f"{axes.get_xlabel()}\nImages: {sizes} (grey: 95%)")


def _add_classes(axes: Axes, table: pd.DataFrame) -> None:
    """The balanced accuracy if the classes are uneven, and the names of untested ones."""
    lines = [axes.get_xlabel()]
    if "uneven_classes" in table and table.uneven_classes.any():
        axes.plot(100 * table.balanced_test_accuracy, table.index, "D", color=COLOURS[2], markersize=5)
        lines.append("◆ balanced over uneven classes")
    for names in table.get("untested_classes", pd.Series()).dropna().unique():
        lines += textwrap.wrap(f"Not tested: {names}", 40, max_lines=2) if names else []
    axes.set_xlabel("\n".join(lines))


@styled
def evil_training(course: pd.DataFrame) -> Figure:
    """From `tables.histories` and `tables.events`, concatenated: accuracy, swaps and the domain head.

    >>> import data_prep, evil_lib.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> evil_training(pd.concat([run.history, run.events], ignore_index=True).assign(method="evil"))
    <Figure size ...>
    """
    course = one_row_each(course, "step", "event")
    figure, (accuracy, swapped, head) = panels(1, 3, sharex=True)
    curves_by_method(accuracy, course.dropna(subset="validation_accuracy"), "validation_accuracy")
    accuracy.set(xlabel="Step", ylabel="Validation accuracy", title="The task")
    for method, swaps in course[course.event == "swap"].groupby("method", sort=False):
        look = {"color": palette(course.method)[method], "marker": "o"}
        curve(swapped, swaps, "step", "swapped", **look)
        curve(head, swaps, "step", "head_accuracy", label=f"domain head of {method}", **look)
        curve(head, swaps, "step", "head_chance", color=GREY, linestyle="--")
    head.plot([], [], color=GREY, linestyle="--", label="chance")
    head.legend()
    swapped.set(xlabel="Step", ylabel="Weights exchanged", title="The swaps")
    head.set(xlabel="Step", ylabel="Held-out domain accuracy", ylim=(0, 1), title="The pruned subnetwork")
    for axes in (accuracy, head):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
