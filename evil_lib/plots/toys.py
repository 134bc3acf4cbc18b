"""The pictures that a lesson's sliders redraw. Each is plain, so that it is quick."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor

from data_prep.preview import mosaic
from evil_lib.plots.style import COLOURS, GREY, palette, panels, styled

ROWS = 4
# By 2 * (kept before) + (kept now).
WEIGHT_STATES = {
    "pruned": "#FFFFFF",
    "just recalled": COLOURS[0],
    "just rejected": COLOURS[1],
    "kept": "#BBBBBB",
}


@styled
def votes(errors: pd.DataFrame, kept: Mapping[str, tuple[float, float]], p: float) -> Figure:
    """`errors` has a column a strategy, by p. `kept` has its expected invariant and spurious weights."""
    figure, (counts, curves) = panels(1, 2, height=2.9)
    for shift, (strategy, colour) in zip((-0.2, 0.2), palette(kept).items(), strict=True):
        counts.bar_label(counts.bar(np.arange(2) + shift, kept[strategy], 0.38, color=colour), fmt="%.1f")
        curves.plot(errors[strategy], color=colour, label=f"{strategy}: {errors[strategy][p]:.3f}")
    counts.set(xticks=[0, 1], xticklabels=["invariant", "spurious"], ylabel="Expected number of kept weights")
    counts.margins(y=0.12)
    curves.axvline(p, color=GREY, linewidth=0.8)
    curves.set(xlabel="p", ylabel="Exact error", ylim=(0, 1))
    curves.legend(title=f"At p = {p:g}", loc="upper right")
    return figure


@styled
def painted(images: Tensor, title: str) -> Figure:
    figure, (axes,) = panels(1, 1, height=2.9)
    axes.imshow(mosaic(images, ROWS).numpy(), interpolation="nearest")
    axes.set_title(title)
    axes.set_axis_off()
    return figure


@styled
def mask_change(before: Tensor, now: Tensor, title: str) -> Figure:
    figure, (axes,) = panels(1, 1, height=3.0)
    states = (2 * before + now).flatten(1).numpy()
    colours = ListedColormap(list(WEIGHT_STATES.values()))
    axes.imshow(states, colours, vmin=0, vmax=3, interpolation="nearest", aspect="auto")
    axes.set(xlabel="Input channel and place in the kernel", ylabel="Output channel", title=title)
    handles = [Patch(facecolor=colour, edgecolor=GREY, label=name) for name, colour in WEIGHT_STATES.items()]
    figure.legend(handles=handles, loc="outside right center")
    return figure


@styled
def guesses(images: Tensor, label: int, chances: Mapping[str, Tensor]) -> Figure:
    """One digit in every colour, and under each the networks' answers."""
    figure, (shown, answers) = panels(
        2, 1, 1.35 + 0.4 * len(chances), height_ratios=(2, len(chances)), sharex=True
    )
    strip = images.permute(2, 0, 3, 1).flatten(1, 2).numpy()
    shown.imshow(strip, extent=(-0.5, len(images) - 0.5, 0, 1), interpolation="nearest", aspect="auto")
    shown.set_axis_off()
    for row, each in enumerate(chances.values()):
        for column, (chance, guess) in enumerate(zip(*each.max(1), strict=True)):
            look = {"color": GREY} if guess == label else {"color": COLOURS[1], "weight": "bold"}
            answers.text(column, row, f"{int(guess)} ({chance:.0%})", look, ha="center", va="center")
    answers.set_yticks(range(len(chances)), list(chances))
    answers.set(xticks=range(len(images)), ylim=(len(chances) - 0.5, -0.5))
    answers.set_xlabel(f"The class whose colour this {label} has. Mistakes are in bold.")
    return figure
