"""The loss surface: a sketch of why flatness might matter, and a measured one."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evil_lib.plots.style import COLOURS, GREY, curve, curves_by_method, palette, panels, styled
from evil_lib.tables.identity import one_row_each

CURVATURES = {"A flat minimum": 1, "A sharp minimum": 16}


@styled
def valleys(shift: float) -> Figure:
    """Two bowls of one weight, and the loss at each one's bottom once the bowl has moved by `shift`.

    >>> valleys(0.5).axes[1].get_title()
    'A sharp minimum (curvature 16): test loss 2'
    """
    figure, grid = panels(1, 2, height=2.6, sharey=True)
    weight = np.linspace(-2, 2, 201)
    for axes, (name, curvature) in zip(grid, CURVATURES.items(), strict=True):
        in_test = curvature * shift**2 / 2
        axes.plot(weight, curvature * weight**2 / 2, color=COLOURS[0], label="training loss")
        axes.plot(weight, curvature * (weight - shift) ** 2 / 2, "--", color=COLOURS[1], label="test loss")
        axes.plot([0, 0], [0, in_test], "o-", color="black", label="the price of the shift")
        title = f"{name} (curvature {curvature}): test loss {in_test:.3g}"
        axes.set(title=title, xlabel="The weight", ylabel="Loss", ylim=(-0.15, 3.2))
    grid[0].legend(loc="upper center")
    return figure


@styled
def surfaces(table: pd.DataFrame) -> Figure:
    """From `Lesson.surfaces`: each method's map of the loss, and below it two cuts through its centre."""
    count = table.method.nunique()
    figure, grid = panels(2, count, height=4.8, sharex=True, sharey="row")
    levels = MaxNLocator(12).tick_values(0, table.rise.max())
    for column, (method, rows) in enumerate(table.groupby("method", sort=False)):
        above, below = grid[column], grid[count + column]
        plane = rows[rows.direction == "sharpest"].pivot(index="y", columns="x", values="rise")
        filled = above.contourf(plane.columns, plane.index, plane.clip(lower=0), levels, cmap="YlOrBr")
        above.contour(plane.columns, plane.index, plane, levels[1:], colors=GREY, linewidths=0.4)
        above.plot(0, 0, "+", color="black")
        above.set(title=method, ylabel="Move in the second\nsharpest direction")
        centre, random = plane.iloc[len(plane) // 2], rows[rows.direction == "random"]
        below.plot(centre, color=COLOURS[1], label="in the sharpest direction")
        below.plot(random.x, random.rise, "--", color=COLOURS[0], label="in a random direction")
        below.set(xlabel="Distance moved", ylabel="Rise of the loss")
        above.label_outer()
        below.label_outer()
    figure.colorbar(filled, ax=grid[:count].tolist(), label="Rise of the loss")
    figure.legend(*below.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


COORDINATES = {"kept": "Kept coordinates", "all": "All coordinates"}
LEAST_DENSITY = 1e-7


@styled
def sharpness(histories: pd.DataFrame) -> Figure:
    """EVIL's Fig. 5, from runs with the probe `sharpness`.

    >>> import data_prep, evil_lib.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2, probes=["sharpness"])
    >>> sharpness(evil_lib.tables.histories([run]))
    <Figure size ...>
    """
    figure, grid = panels(1, 2, sharey=True)
    for axes, (over, title) in zip(grid, COORDINATES.items(), strict=True):
        curves_by_method(axes, one_row_each(histories, "step"), f"sharpness_{over}")
        axes.set(title=title, xlabel="Step", ylabel="Sharpness, L(θ + ε) − L(θ)", yscale="log")
    return figure


@styled
def hessian(spectra: pd.DataFrame) -> Figure:
    """EVIL's Figs. 6, 9 and 10, from `tables.spectra`: a row of densities a method, and the top eigenvalues.

    >>> import data_prep, evil_lib.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> hessian(evil_lib.tables.spectra([run], data.train.sample(4), 6))
    <Figure size ...>
    """
    ranked = one_row_each(spectra.dropna(subset="rank"), "over", "rank")
    spectra = one_row_each(spectra, "over", "rank", "eigenvalue", "density")
    colours = palette(spectra.method)
    heights = [1.15] * len(colours) + [2.4]
    figure, grid = panels(len(heights), 2, height=sum(heights) + 0.9, height_ratios=heights)
    densities, ranks = grid[:-2], grid[-2:]
    for row, (method, colour) in enumerate(colours.items()):
        for column, over in enumerate(COORDINATES):
            rows, tops = (each[(each.method == method) & (each.over == over)] for each in (spectra, ranked))
            _density(densities[2 * row + column], rows[rows.seed == rows.seed.min()], method, colour)
            values = tops.pivot(index="seed", columns="rank", values="eigenvalue")
            label = f"{method}: λ₁ = {values[1].mean():.1f}, λ₁/λ₅ = {(values[1] / values[5]).mean():.1f}"
            curve(ranks[column], tops, "rank", "eigenvalue", color=colour, marker="o", label=label)
    for axes in densities[1:]:
        axes.sharex(densities[0])
        axes.sharey(densities[0])
    densities[0].set(ylim=(LEAST_DENSITY, 3 * spectra.density.max()), yticks=[1e-6, 1e-3, 1])
    for column, title in enumerate(COORDINATES.values()):
        densities[column].set_title(title)
        densities[column - 2].set_xlabel("Eigenvalue (the first seed; ▼ marks its five largest)")
        limits = min(0, ranked.eigenvalue.min()), 1.1 * ranked.eigenvalue.max()
        ranks[column].set(xlabel="Rank (all seeds)", ylabel="Eigenvalue", xticks=range(1, 6), ylim=limits)
    return figure


def _density(axes: Axes, rows: pd.DataFrame, method: str, colour: str) -> None:
    """A panel to itself, since several such curves hide each other."""
    line, largest = rows.dropna(subset="density"), rows.dropna(subset="rank").eigenvalue
    axes.set(ylabel="Density", yscale="log")
    axes.plot(line.eigenvalue, line.density, color=colour, linewidth=1)
    axes.fill_between(line.eigenvalue, LEAST_DENSITY, line.density, color=colour, alpha=0.3, linewidth=0)
    axes.plot(largest, [0.6] * len(largest), "v", color="black", ms=4, transform=axes.get_xaxis_transform())
    axes.text(0.99, 0.97, method, color=colour, weight="bold", ha="right", va="top", transform=axes.transAxes)
