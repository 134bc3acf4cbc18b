"""The toy models beside the papers' formulas."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from evil_lib.plots.style import GREY, curve, legend_above, palette, panels, styled
from evil_lib.tables.identity import one_row_each


@styled
def proposition(errors: pd.DataFrame) -> Figure:
    """Returns a figure of the exact and simulated errors and the bounds, from `theory.proposition_errors`.

    >>> from evil_lib import plots, theory
    >>> plots.proposition(theory.proposition_errors([0.1, 0.5, 0.9], seeds=1))
    <Figure size ...>
    """
    errors = one_row_each(errors, "strategy", "p")
    figure, (whole, enlarged) = panels(1, 2, height=3.8)
    for strategy, colour in palette(errors.strategy).items():
        rows = errors[errors.strategy == strategy]
        formulas, seen = rows.drop_duplicates("p"), rows[rows.simulated > 0]
        for axes in (whole, enlarged):
            axes.plot(formulas.p, formulas.exact, color=colour, label=f"{strategy}: exact")
            label = f"{strategy}: Monte Carlo"
            axes.plot(seen.p, seen.simulated, "o", color=colour, markersize=4, alpha=0.5, label=label)
            axes.plot(formulas.p, formulas.bound, "--", color=colour, label=f"{strategy}: printed bound")
            axes.set(xlabel="p, the chance that a spurious feature equals the label", ylabel="Error rate")
    whole.set(title="Errors and printed bounds", yscale="log")
    whole.set_ylim(top=1e3)
    enlarged.set(title="The top of the left panel, enlarged", yscale="log", ylim=(1e-7, 3))
    legend_above(figure, whole, 2)
    return figure


@styled
def linear_model(table: pd.DataFrame) -> Figure:
    """Returns a figure of the three simulations of SFP's linear model, joined with an `equation` column.

    >>> import pandas as pd
    >>> from evil_lib import plots, theory
    >>> speeds = theory.learning_speeds([0.6, 0.8], [0.0]).assign(equation=6)
    >>> gaps = theory.loss_gaps(0.8, [0.0]).assign(equation=7)
    >>> ratios = theory.truncation_ratios(0.8, [0.0]).assign(equation=12)
    >>> plots.linear_model(pd.concat([speeds, gaps, ratios], ignore_index=True))
    <Figure size ...>
    """
    figure, grid = panels(1, 3, height=3.4)
    layouts = {
        6: ("Speed of learning", "p_i", "Share of ID samples, $p_i$", "Learning speed, ID minus OOD"),
        7: ("Gap in loss", "step", "Step", "Loss, OOD minus ID"),
        12: ("Effect of pruning", "rank", "Singular values kept", "Loss gap before ÷ gap after"),
    }
    for axes, (equation, (title, x, xlabel, ylabel)) in zip(grid, layouts.items(), strict=True):
        for sigma, colour in palette(table.sigma).items():
            rows = one_row_each(table[(table.equation == equation) & (table.sigma == sigma)], x)
            if equation == 12:  # a ratio is too skewed for a band
                axes.plot(rows[x], rows.simulated, ".", color=colour, alpha=0.5)
                axes.plot(rows.groupby(x).simulated.median(), color=colour)
            else:
                label = f"simulated, σ = {sigma:g}"
                curve(axes, rows, x, "simulated", color=colour, label=label, legend=False)
            # Only Eq. 7's prediction depends on σ.
            axes.plot(rows.groupby(x).predicted.mean(), "--", color=colour if equation == 7 else "black")
        axes.set(title=f"{title} (Eq. {equation})", xlabel=xlabel, ylabel=ylabel)
    grid[2].set_yscale("log")
    grid[0].plot([], [], "--", color=GREY, label="the paper's prediction (for Eq. 12, at least 1)")
    legend_above(figure, grid[0], 4)
    return figure


@styled
def votes(errors: pd.DataFrame, kept: Mapping[str, tuple[float, float]], p: float) -> Figure:
    """Returns a figure of each strategy's expected invariant and spurious weights, and of its exact error.

    `errors` has a row for each p and a column for each strategy.
    """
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
