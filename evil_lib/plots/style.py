"""The one look of every figure, in which users' names stay text."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import PurePath
from typing import Any, ParamSpec

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evil_lib.tables.fonts import USUAL, font_with, warn_of_missing_letters
from evil_lib.tables.identity import one_row_each

Given = ParamSpec("Given")
# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#666666"
STYLE: Any = {
    **sns.axes_style("ticks"),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.family": USUAL,
    "font.size": 9,
    "image.cmap": "gray",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


def styled(plot: Callable[Given, Figure]) -> Callable[Given, Figure]:
    """Draws in our look. Any text that the plot is given is shown as it is written, in fonts that have it."""

    @wraps(plot)
    def draw(*arguments: Given.args, **named: Given.kwargs) -> Figure:
        families: set[str | None] = set()

        def literal(text: str) -> str:
            fonts = {letter: font_with(letter) for letter in text if not letter.isascii()}
            families.update(font.name if font else None for font in fonts.values())
            text = text.translate({ord(k): f"[U+{ord(k):X}]" for k, font in fonts.items() if not font})
            # Dollars would enclose a formula, and a legend skips a label that starts with an underscore.
            return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text.replace("$", r"\$")

        given = [_with_text(literal, each) for each in arguments]
        given_by_name = {name: _with_text(literal, each) for name, each in named.items()}
        if None in families:
            warn_of_missing_letters()
        with mpl.rc_context(STYLE | {"font.family": [USUAL, *sorted(filter(None, families - {USUAL}))]}):
            return plot(*given, **given_by_name)  # type: ignore[call-arg]

    return draw


def _with_text(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        flat = value.reset_index() if "method" in value.index.names else value
        words = flat.select_dtypes(exclude=["number", "bool"]).astype(object)
        return flat.assign(**words.map(lambda cell: _with_text(change, cell)))
    if isinstance(value, Mapping):
        return {_with_text(change, key): each for key, each in value.items()}
    return change(str(value)) if isinstance(value, str | PurePath) else value


def panels(rows: int, columns: int, height: float = 3.2, **sharing: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing).flat


def palette(names: Iterable[Any]) -> dict[Any, Any]:
    distinct = dict.fromkeys(names)
    colours = COLOURS if len(distinct) <= len(COLOURS) else sns.color_palette("husl", len(distinct))
    return dict(zip(distinct, colours, strict=False))


def curve(axes: Axes, table: pd.DataFrame, x: str, y: str, **look: Any) -> None:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    # Left to itself, seaborn would take a geometric mean on a logarithmic axis.
    seeds = table.dropna(subset=y).groupby(x)[y]
    sns.lineplot(seeds.mean().reset_index(), x=x, y=y, errorbar=None, ax=axes, **look)
    low, high = seeds.min(), seeds.max()
    axes.fill_between(low.index, low, high, color=look["color"], alpha=0.2, linewidth=0)


def curves_by_method(axes: Axes, table: pd.DataFrame, y: str) -> None:
    for method, colour in palette(table.method).items():
        curve(axes, table[table.method == method], "step", y, color=colour, label=method)


def curves_by_column(axes: Axes, table: pd.DataFrame, labels: Mapping[str, str]) -> None:
    for column, colour in palette(labels).items():
        curve(axes, table, "step", column, color=colour, label=labels[column])


def paired_bars(axes: Axes, scores: pd.DataFrame, labels: tuple[str, str]) -> None:
    """Validation beside test accuracy for each bias and method, with a dot a seed."""
    scores = one_row_each(scores, "bias")
    names = scores.bias.map(str)
    if "method" in scores and scores.method.nunique() > 1:
        names = names + "\n" + scores.method
    places, shown = pd.factorize(names)
    for split, label, colour, shift in zip(
        ("validation", "test"), labels, COLOURS, (-0.18, 0.18), strict=False
    ):
        values = scores[f"{split}_accuracy"]
        means = values.groupby(places).mean()
        bars = axes.bar(means.index + shift, means, 0.34, color=colour, label=f"{split}: {label}")
        axes.bar_label(bars, fmt="{:.0%}", label_type="center", color="white", weight="bold", family=USUAL)
        axes.plot(places + shift, values, ".", color="black")
    axes.set_xticks(range(len(shown)), shown)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
