"""Methods compared with each domain left out in turn."""

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evil_lib.plots.style import curve, palette, panels, styled

PAIR = ["test_domain", "seed"]


@styled
def folds(histories: pd.DataFrame) -> Figure:
    """Rows of history, each with its run's `method`, `seed`, `test_domain` and final `test_accuracy`."""
    figure, (training, gains) = panels(1, 2, height=3.8)
    colours = palette(histories.method)
    means = histories.groupby(["method", "seed", "step"], as_index=False).validation_accuracy.mean()
    for method, colour in colours.items():
        curve(
            training, means[means.method == method], "step", "validation_accuracy", color=colour, label=method
        )
    training.set(xlabel="Step", ylabel="Validation accuracy", title="In the training domains")
    training.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))

    finals = 100 * histories.pivot_table("test_accuracy", PAIR, "method", sort=False)
    baseline, *others = finals
    paired = finals[others].sub(finals[baseline], axis=0).reset_index().melt(PAIR, value_name="gain")
    sns.stripplot(
        paired,
        x="test_domain",
        y="gain",
        hue="method",
        palette=colours,
        dodge=True,
        jitter=False,
        legend=False,
        ax=gains,
    )
    gains.axhline(0, color=colours[baseline], linewidth=1)
    gains.set(xlabel="Domain left out; a dot is a seed", ylabel=f"Gain over {baseline} (points)")
    gains.set(title="In the domain left out")
    return figure
