"""The shipped studies at a glance: verdicts, one claim's cases, and the map of gain over ERM."""

from textwrap import fill

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from evil_lib.plots.style import COLOURS, panels, styled

VERDICT_COLOURS = {
    "holds": COLOURS[0],
    "same direction, smaller": "#9AD0F0",
    "inconclusive": "#F0E442",
    "not seen at this scale": "#F5C08A",
    "does not hold": COLOURS[1],
    "not run": "#DDDDDD",
}
STRONGEST_COLOUR = 5  # points of gain or loss


@styled
def verdicts(cases: pd.DataFrame) -> Figure:
    """One row a case, with its `claim`, that claim's `text` and `overall` verdict, and its own `finding`."""
    claims = cases.drop_duplicates("claim").set_index("claim")
    counts = (
        pd.crosstab(cases.claim, cases.finding).reindex(claims.index, columns=list(VERDICT_COLOURS)).fillna(0)
    )
    figure, (axes,) = panels(1, 1, height=1.2 + 0.34 * len(claims))
    counts.div(counts.sum(axis=1), axis=0).plot.barh(
        stacked=True, color=VERDICT_COLOURS, width=0.7, legend=False, ax=axes
    )
    for bars, finding in zip(axes.containers, counts, strict=True):
        numbers = [f"{count:.0f}" if count else "" for count in counts[finding]]
        ink = "white" if finding in ("holds", "does not hold") else "black"
        axes.bar_label(bars, numbers, label_type="center", color=ink, fontsize="small")
    texts = [fill(f"{name}. {text}", 62) for name, text in claims.text.items()]
    axes.set_yticks(range(len(claims)), texts, fontsize="small")
    axes.set(xlabel="Cases, counted", ylabel="", xticks=[], xlim=(0, 1), ylim=(len(claims) - 0.5, -0.5))
    overall = axes.secondary_yaxis("right")
    overall.set_yticks(range(len(claims)), claims.overall, fontsize="small")
    figure.legend(loc="outside upper center", ncols=3)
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
