"""The shipped studies at a glance: verdicts, one claim's cases, and the map of gain over ERM."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from evil_lib.plots.style import COLOURS, panels, styled

VERDICT_COLOURS = {
    "holds": COLOURS[0],
    "inconclusive": "#F0E442",
    "does not hold": COLOURS[1],
    "not run": "#DDDDDD",
}
STRONGEST_COLOUR = 5  # points of gain or loss


@styled
def verdicts(cases: pd.DataFrame) -> Figure:
    """One row a case, with its `claim`, that claim's `overall` verdict and its own `verdict`."""
    claims = cases.drop_duplicates("claim").set_index("claim").overall
    counts = pd.crosstab(cases.claim, cases.verdict).reindex(claims.index, fill_value=0)
    figure, (axes,) = panels(1, 1, height=1.2 + 0.22 * len(claims))
    counts.reindex(columns=list(VERDICT_COLOURS), fill_value=0).plot.barh(
        stacked=True, color=VERDICT_COLOURS, width=0.75, ax=axes
    )
    axes.set_yticks(range(len(claims)), [f"{claim}: {verdict}" for claim, verdict in claims.items()])
    axes.set(xlabel="Cases", ylabel="", ylim=(len(claims) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(title="A case", loc="lower right")
    return figure


@styled
def gain_map(gains: pd.DataFrame) -> Figure:
    """One row a `regime`, `method` and seed, with ERM's accuracy `erm`, the `gain`, and `confirmed`."""
    means, confirmed = (
        gains.pivot_table(name, "regime", "method", sort=False) for name in ("gain", "confirmed")
    )
    erm = gains.groupby("regime").erm.mean()
    figure, (axes,) = panels(1, 1, height=1.3 + 0.28 * len(means))
    sns.heatmap(
        means,
        vmin=-STRONGEST_COLOUR,
        vmax=STRONGEST_COLOUR,
        cmap="RdBu",
        annot=True,
        fmt="+.1f",
        linewidths=1,
        cbar_kws={"label": "Gain over ERM (points)", "extend": "both"},
        ax=axes,
    )
    for row, column in zip(*(confirmed > 0).to_numpy().nonzero(), strict=True):
        axes.add_patch(
            Rectangle((column + 0.02, row + 0.05), 0.96, 0.9, fill=False, color="black", linewidth=1.5)
        )
    axes.set_yticklabels([f"{regime} (ERM {erm[regime]:.1f}%)" for regime in means.index])
    axes.set(xlabel="", ylabel="", title="A box marks a win that held on fresh seeds, with ERM tuned again")
    axes.tick_params(length=0)
    return figure
