"""Sharpness and the Hessian's spectrum."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evil_lib.plots.style import curve, curves_by_method, palette, panels, styled
from evil_lib.tables.identity import one_row_each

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
