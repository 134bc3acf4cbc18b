"""Gradient variance and group losses through training."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evil_lib.plots.style import GREY, curve, curves_by_column, panels, styled

GROUPS = {"loss_aligned": "bias-aligned (ID)", "loss_other": "other (OOD)"}


@styled
def gradient_variance(histories: pd.DataFrame) -> Figure:
    """EVIL's Fig. 1, from runs with the probe `gradient-variance`: one column a method.

    >>> import data_prep, evil_lib.reports.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2, probes=["gradient-variance"])
    >>> gradient_variance(evil_lib.reports.tables.histories([run]))
    <Figure size ...>
    """
    methods = list(histories.method.unique())
    figure, grid = panels(2, len(methods), height=5, sharex=True, sharey="row")
    for column, method in enumerate(methods):
        rows = histories[histories.method == method].dropna(subset="variance_pruned")
        raw, relative = grid[column], grid[len(methods) + column]
        for axes, measure in ((raw, "variance"), (relative, "relative_variance")):
            curves_by_column(
                axes, rows, {f"{measure}_{part}": f"{part} weights" for part in ("kept", "pruned")}
            )
        curve(
            raw, rows, "step", "noise_kept", color="black", linestyle=":", label="kept: sampling noise alone"
        )
        raw.set(title=method, ylabel="Gradient variance\nacross domains", yscale="log")
        relative.set(xlabel="Step", ylabel="The same, over the\nmean squared gradient", ylim=(0, 1))
    for axes in figure.axes:
        axes.legend().remove()
        axes.label_outer()
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


@styled
def threshold(histories: pd.DataFrame) -> Figure:
    """SFP's Fig. 2, measured, from one method's runs with the probe `losses`.

    >>> import data_prep, evil_lib.reports.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "sfp", steps=5, width=2, probes=["losses"])
    >>> threshold(evil_lib.reports.tables.histories([run]))
    <Figure size ...>
    """
    figure, (losses, quality) = panels(1, 2)
    curves_by_column(losses, histories, GROUPS | {"loss_all": "all samples"})
    curve(losses, histories, "step", "threshold", color="black", linestyle="--", label="threshold Δ (Eq. 9)")
    losses.set(xlabel="Step", ylabel="Mean training loss", yscale="log", title="Where the threshold lies")
    curves_by_column(
        quality,
        histories,
        {"precision": "precision", "other_flagged": "other samples flagged", "recall": "recall"},
    )
    curve(quality, histories, "step", "base_rate", color=GREY, linestyle="--", label="share bias-aligned")
    quality.set(xlabel="Step", ylabel="Share of samples", ylim=(0, 1.02), title="What it flags")
    quality.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@styled
def group_losses(histories: pd.DataFrame) -> Figure:
    """SFP's Fig. 4, from runs with the probe `losses`: one panel a method.

    >>> import data_prep, evil_lib.reports.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "sfp", steps=5, width=2, probes=["losses"])
    >>> group_losses(evil_lib.reports.tables.histories([run]))
    <Figure size ...>
    """
    figure, grid = panels(1, histories.method.nunique(), sharey=True)
    for axes, (method, rows) in zip(grid, histories.groupby("method", sort=False), strict=True):
        curves_by_column(axes, rows, GROUPS)
        axes.set(title=method, xlabel="Step", ylabel="Mean training loss", yscale="log")
    return figure
