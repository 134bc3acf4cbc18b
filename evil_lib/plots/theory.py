"""The toy models beside the papers' formulas."""

import pandas as pd
from matplotlib.figure import Figure

from evil_lib.plots.style import GREY, curve, palette, panels, styled
from evil_lib.tables.identity import one_row_each


@styled
def proposition(errors: pd.DataFrame) -> Figure:
    """From `theory.proposition_errors`: all three answers on one plot, and its top enlarged.

    >>> from evil_lib import theory
    >>> proposition(theory.proposition_errors([0.1, 0.5, 0.9], seeds=1))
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
    for axes, title in (
        (whole, "Errors and printed bounds"),
        (enlarged, "The top of the left panel, enlarged"),
    ):
        axes.set(title=title, xlabel="p, the chance that a spurious feature equals the label")
        axes.set(ylabel="Error rate", yscale="log")
    whole.set_ylim(top=1e3)
    enlarged.set_ylim(1e-7, 3)
    figure.legend(*whole.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


@styled
def linear_model(table: pd.DataFrame) -> Figure:
    """From the three simulations of SFP's linear model, concatenated with an `equation` column.

    >>> from evil_lib import theory
    >>> speeds = theory.learning_speeds([0.6, 0.8], [0.0]).assign(equation=6)
    >>> gaps = theory.loss_gaps(0.8, [0.0]).assign(equation=7)
    >>> ratios = theory.truncation_ratios(0.8, [0.0]).assign(equation=12)
    >>> linear_model(pd.concat([speeds, gaps, ratios], ignore_index=True))
    <Figure size ...>
    """
    figure, grid = panels(1, 3, height=3.4)
    layouts = {
        6: ("p_i", "Share of ID samples, $p_i$", "Learning speed, ID minus OOD"),
        7: ("step", "Step", "Loss, OOD minus ID"),
        12: ("rank", "Singular values kept", "Loss gap before ÷ gap after"),
    }
    titles = {6: "Speed of learning", 7: "Gap in loss", 12: "Effect of pruning"}
    for axes, (equation, (x, xlabel, ylabel)) in zip(grid, layouts.items(), strict=True):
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
        axes.set(title=f"{titles[equation]} (Eq. {equation})", xlabel=xlabel, ylabel=ylabel)
    grid[2].set_yscale("log")
    grid[0].plot([], [], "--", color=GREY, label="the paper's prediction (for Eq. 12, at least 1)")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure
