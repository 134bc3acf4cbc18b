"""The shape of the loss around a network: its surface, its sharpness and its Hessian's spectrum."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evil_lib.plots import style
from evil_lib.plots.style import BLUE, GREY, ORANGE, curve, palette, panels, styled
from evil_lib.tables.identity import one_row_each

CURVATURES = {"A flat minimum": 1, "A sharp minimum": 16}
COORDINATES = {"kept": "Kept coordinates", "all": "All coordinates"}
LEAST_DENSITY = 1e-7


@styled
def valleys(shift: float) -> Figure:
    """Returns a sketch of two bowls, with the loss at each one's bottom once the bowl has moved by `shift`.

    >>> from evil_lib import plots
    >>> plots.valleys(0.5).axes[1].get_title()
    'A sharp minimum (curvature 16): test loss 2'
    """
    figure, grid = panels(1, 2, height=2.6, sharey=True)
    weight = np.linspace(-2, 2, 201)
    for axes, (name, curvature) in zip(grid, CURVATURES.items(), strict=True):
        in_test = curvature * shift**2 / 2
        axes.plot(weight, curvature * weight**2 / 2, color=BLUE, label="training loss")
        axes.plot(weight, curvature * (weight - shift) ** 2 / 2, "--", color=ORANGE, label="test loss")
        axes.plot([0, 0], [0, in_test], "o-", color="black", label="the price of the shift")
        title = f"{name} (curvature {curvature}): test loss {in_test:.3g}"
        axes.set(title=title, xlabel="The weight", ylabel="Loss", ylim=(-0.15, 3.2))
    grid[0].legend(loc="upper center")
    return figure


@styled
def surfaces(table: pd.DataFrame) -> Figure:
    """Returns each method's map of the loss above two cuts through its centre, from `Lesson.surfaces`.

    >>> import pandas as pd
    >>> from evil_lib import plots
    >>> points = pd.DataFrame([(x, y, x**2 + y**2) for x in (-1, 0, 1) for y in (-1, 0, 1)])
    >>> plots.surfaces(points.set_axis(["x", "y", "rise"], axis=1).assign(method="erm", direction="sharpest"))
    <Figure size ...>
    """
    methods = table.groupby("method", sort=False)
    figure, grid = panels(2, len(methods), height=4.8, sharex=True, sharey="row")
    levels = MaxNLocator(12).tick_values(0, table.rise.max())
    for (method, rows), (above, below) in zip(methods, grid.reshape(2, -1).T, strict=True):
        plane = rows[rows.direction == "sharpest"].pivot(index="y", columns="x", values="rise")
        filled = above.contourf(plane.columns, plane.index, plane.clip(lower=0), levels, cmap="YlOrBr")
        above.contour(plane.columns, plane.index, plane, levels[1:], colors=GREY, linewidths=0.4)
        above.plot(0, 0, "+", color="black")
        above.set(title=method, ylabel="Move in the second\nsharpest direction")
        centre, random = plane.iloc[len(plane) // 2], rows[rows.direction == "random"]
        below.plot(centre, color=ORANGE, label="in the sharpest direction")
        below.plot(random.x, random.rise, "--", color=BLUE, label="in a random direction")
        below.set(xlabel="Distance moved", ylabel="Rise of the loss")
        above.label_outer()
        below.label_outer()
    figure.colorbar(filled, ax=grid[: len(methods)].tolist(), label="Rise of the loss")
    style.legend_above(figure, below, 2)
    return figure


@styled
def sharpness(histories: pd.DataFrame) -> Figure:
    """Returns EVIL's Fig. 5, from `tables.histories` of runs with the probe `sharpness`.

    >>> import data_prep
    >>> from evil_lib import plots, tables, train
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = train(data, "evil", steps=5, width=2, probes=["sharpness"])
    >>> plots.sharpness(tables.histories([run]))
    <Figure size ...>
    """
    figure, grid = panels(1, 2, sharey=True)
    for axes, (over, title) in zip(grid, COORDINATES.items(), strict=True):
        style.curves_by_method(axes, one_row_each(histories, "step"), f"sharpness_{over}")
        axes.set(title=title, xlabel="Step", ylabel="Sharpness, L(θ + ε) − L(θ)", yscale="log")
    return figure


@styled
def hessian(spectra: pd.DataFrame) -> Figure:
    """Returns EVIL's Figs. 6, 9 and 10, of spectral densities and top eigenvalues, from `tables.spectra`.

    >>> import data_prep
    >>> from evil_lib import plots, tables, train
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = train(data, "evil", steps=5, width=2)
    >>> plots.hessian(tables.spectra([run], data.train.sample(4), 6))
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
    """Draws one density in a panel of its own, since several such curves hide each other."""
    line, largest = rows.dropna(subset="density"), rows.dropna(subset="rank").eigenvalue
    axes.set(ylabel="Density", yscale="log")
    axes.plot(line.eigenvalue, line.density, color=colour, linewidth=1)
    axes.fill_between(line.eigenvalue, LEAST_DENSITY, line.density, color=colour, alpha=0.3, linewidth=0)
    axes.plot(largest, [0.6] * len(largest), "v", color="black", ms=4, transform=axes.get_xaxis_transform())
    axes.text(0.99, 0.97, method, color=colour, weight="bold", ha="right", va="top", transform=axes.transAxes)
