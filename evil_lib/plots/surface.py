"""The loss surface: a sketch of why flatness might matter, and a measured one."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evil_lib.plots.style import COLOURS, GREY, panels, styled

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
