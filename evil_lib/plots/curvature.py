"""Sharpness and the Hessian's spectrum."""

import pandas as pd
from matplotlib.figure import Figure

from evil_lib.plots.style import curve, curves_by_method, palette, panels, styled
from evil_lib.reports.names import one_row_each

COORDINATES = {"kept": "Kept coordinates", "all": "All coordinates"}
LEAST_DENSITY = 1e-7


@styled
def sharpness(histories: pd.DataFrame) -> Figure:
    """EVIL's Fig. 5, from runs with the probe `sharpness`.

    >>> import data_prep, evil_lib.reports.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2, probes=["sharpness"])
    >>> sharpness(evil_lib.reports.tables.histories([run]))
    <Figure size ...>
    """
    figure, grid = panels(1, 2, sharey=True)
    for axes, (over, title) in zip(grid, COORDINATES.items(), strict=True):
        curves_by_method(axes, one_row_each(histories, "step"), f"sharpness_{over}")
        axes.set(title=title, xlabel="Step", ylabel="Sharpness, L(θ + ε) − L(θ)", yscale="log")
    return figure


@styled
def hessian(spectra: pd.DataFrame) -> Figure:
    """EVIL's Figs. 6, 9 and 10, from `tables.spectra`: each seed's density, and the top eigenvalues.

    >>> import data_prep, evil_lib.reports.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> hessian(evil_lib.reports.tables.spectra([run], data.train.sample(4), 6))
    <Figure size ...>
    """
    ranked = one_row_each(spectra.dropna(subset="rank"), "over", "rank")
    spectra = one_row_each(spectra, "over", "rank", "eigenvalue", "density")
    figure, grid = panels(2, 2, height=5.4, sharey="row", sharex="row")
    for column, (over, title) in enumerate(COORDINATES.items()):
        density, top = grid[column], grid[2 + column]
        for method, colour in palette(spectra.method).items():
            rows, tops = (each[(each.method == method) & (each.over == over)] for each in (spectra, ranked))
            for _, seed in rows.dropna(subset="density").groupby("seed"):
                density.plot(seed.eigenvalue, seed.density, color=colour, linewidth=1, alpha=0.8)
            values = tops.pivot(index="seed", columns="rank", values="eigenvalue")
            label = f"{method}: λ₁ = {values[1].mean():.1f}, λ₁/λ₅ = {(values[1] / values[5]).mean():.1f}"
            curve(top, tops, "rank", "eigenvalue", color=colour, marker="o", label=label)
        density.set(title=title, xlabel="Eigenvalue", ylabel="Density (one line a seed)", yscale="log")
        density.set_ylim(LEAST_DENSITY, 3 * spectra.density.max())
        top.set(xlabel="Rank", ylabel="Eigenvalue", xticks=range(1, 6))
    grid[2].set_ylim(bottom=min(0, ranked.eigenvalue.min()))
    return figure
