"""Final accuracies, and EVIL's course through training."""

import textwrap
from collections.abc import Sequence
from textwrap import fill

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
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


PAIR = ["test_domain", "seed"]


@styled
def folds(histories: pd.DataFrame) -> Figure:
    """Rows of history, each with its run's `method`, `seed`, `test_domain` and final `test_accuracy`."""
    figure, (training, gains) = panels(1, 2, height=3.8)
    colours = palette(histories.method)
    means = histories.groupby(["method", "seed", "step"], as_index=False).validation_accuracy.mean()
    for method, colour in colours.items():
        curve(
            training, means[means.method == method], "step", "validation_accuracy", color=colour, label=method
        )
    training.set(xlabel="Step", ylabel="Validation accuracy", title="In the training domains")
    training.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))

    finals = 100 * histories.pivot_table("test_accuracy", PAIR, "method", sort=False)
    baseline, *others = finals
    paired = finals[others].sub(finals[baseline], axis=0).reset_index().melt(PAIR, value_name="gain")
    sns.stripplot(
        paired,
        x="test_domain",
        y="gain",
        hue="method",
        palette=colours,
        dodge=True,
        jitter=False,
        legend=False,
        ax=gains,
    )
    gains.axhline(0, color=colours[baseline], linewidth=1)
    gains.set(xlabel="Domain left out; a dot is a seed", ylabel=f"Gain over {baseline} (points)")
    gains.set(title="In the domain left out")
    return figure


VERDICT_COLOURS = {
    "holds": COLOURS[0],
    "same direction, smaller": "#9AD0F0",
    "inconclusive": "#F0E442",
    "not seen at this scale": "#F5C08A",
    "does not hold": COLOURS[1],
    "not run": "#DDDDDD",
}
STRONGEST_COLOUR = 5  # points of gain or loss


@styled
def verdicts(cases: pd.DataFrame) -> Figure:
    """One row a case, with its `claim`, that claim's `text` and `overall` verdict, and its own `finding`."""
    claims = cases.drop_duplicates("claim").set_index("claim")
    counts = (
        pd.crosstab(cases.claim, cases.finding).reindex(claims.index, columns=list(VERDICT_COLOURS)).fillna(0)
    )
    figure, (axes,) = panels(1, 1, height=1.2 + 0.34 * len(claims))
    counts.div(counts.sum(axis=1), axis=0).plot.barh(
        stacked=True, color=VERDICT_COLOURS, width=0.7, legend=False, ax=axes
    )
    for bars, finding in zip(axes.containers, counts, strict=True):
        numbers = [f"{count:.0f}" if count else "" for count in counts[finding]]
        ink = "white" if finding in ("holds", "does not hold") else "black"
        axes.bar_label(bars, numbers, label_type="center", color=ink, fontsize="small")
    texts = [fill(f"{name}. {text}", 62) for name, text in claims.text.items()]
    axes.set_yticks(range(len(claims)), texts, fontsize="small")
    axes.set(xlabel="Cases, counted", ylabel="", xticks=[], xlim=(0, 1), ylim=(len(claims) - 0.5, -0.5))
    overall = axes.secondary_yaxis("right")
    overall.set_yticks(range(len(claims)), claims.overall, fontsize="small")
    figure.legend(loc="outside upper center", ncols=3)
    return figure


@styled
def gain_map(gains: pd.DataFrame) -> Figure:
    """One row a `regime`, `method` and seed, with ERM's accuracy `erm`, the `gain`, and `confirmed`."""
    means, confirmed = (
        gains.pivot_table(name, "regime", "method", sort=False) for name in ("gain", "confirmed")
    )
    erm = gains.groupby("regime").erm.mean()
    figure, (axes,) = panels(1, 1, height=1.3 + 0.28 * len(means))
    sns.heatmap(
        means,
        vmin=-STRONGEST_COLOUR,
        vmax=STRONGEST_COLOUR,
        cmap="RdBu",
        annot=True,
        fmt="+.1f",
        linewidths=1,
        cbar_kws={"label": "Gain over ERM (points)", "extend": "both"},
        ax=axes,
    )
    for row, column in zip(*(confirmed > 0).to_numpy().nonzero(), strict=True):
        axes.add_patch(
            Rectangle((column + 0.02, row + 0.05), 0.96, 0.9, fill=False, color="black", linewidth=1.5)
        )
    axes.set_yticklabels([f"{regime} (ERM {erm[regime]:.1f}%)" for regime in means.index])
    axes.set(xlabel="", ylabel="", title="A box marks a win that held on fresh seeds, with ERM tuned again")
    axes.tick_params(length=0)
    return figure
