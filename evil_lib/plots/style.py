"""The one look of every figure."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#666666"
STYLE: Any = {
    **sns.axes_style("ticks"),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "image.cmap": "gray",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
styled = mpl.rc_context(STYLE)


def panels(rows: int, columns: int, height: float = 3.2, **sharing: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing).flat


def palette(names: Iterable[Any]) -> dict[Any, str]:
    return dict(zip(dict.fromkeys(names), cycle(COLOURS)))


def curve(axes: Axes, table: pd.DataFrame, x: str, y: str, **look: Any) -> None:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    sns.lineplot(table, x=x, y=y, errorbar=("pi", 100), err_kws={"linewidth": 0}, ax=axes, **look)


def curves_by_method(axes: Axes, table: pd.DataFrame, y: str, **look: Any) -> None:
    for method, colour in palette(table.method).items():
        curve(axes, table[table.method == method], "step", y, color=colour, label=method, **look)


def paired_bars(axes: Axes, scores: pd.DataFrame, labels: tuple[str, str]) -> None:
    """Validation beside test accuracy for each bias, with a dot a seed."""
    biases = list(scores.bias.unique())
    for split, label, colour, shift in zip(
        ("validation", "test"), labels, COLOURS, (-0.18, 0.18), strict=False
    ):
        values = scores[f"{split}_accuracy"]
        means = values.groupby(scores.bias, sort=False).mean()
        bars = axes.bar(
            [at + shift for at in range(len(biases))], means, 0.34, color=colour, label=f"{split}: {label}"
        )
        axes.bar_label(
            bars, [f"{mean:.0%}" for mean in means], label_type="center", color="white", weight="bold"
        )
        axes.plot(scores.bias.map(biases.index) + shift, values, ".", color="black")
    axes.set_xticks(range(len(biases)), biases, parse_math=False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def curves_by_column(axes: Axes, table: pd.DataFrame, labels: Mapping[str, str]) -> None:
    for column, colour in palette(labels).items():
        curve(axes, table, "step", column, color=colour, label=labels[column])
