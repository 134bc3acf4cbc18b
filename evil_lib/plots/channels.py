"""Which channels SFP closes."""

import pandas as pd
from matplotlib.figure import Figure

from evil_lib.plots.style import COLOURS, panels, styled


@styled
def saliencies(channels: pd.DataFrame) -> Figure:
    """A panel a `block`, from a row a channel with its `saliency` and whether it stays `open`.

    >>> saliencies(pd.DataFrame({"block": 1, "saliency": [0.1, 0.4], "open": [False, True]}))
    <Figure size ...>
    """
    blocks = channels.groupby("block")
    figure, grid = panels(1, len(blocks), height=2.8, sharey=True)
    for axes, (block, rows) in zip(grid, blocks, strict=True):
        ranked = rows.sort_values("saliency", ascending=False, ignore_index=True)
        for label, chosen, colour in (
            ("stays open", ranked.open, COLOURS[0]),
            ("closed", ~ranked.open, COLOURS[1]),
        ):
            axes.bar(ranked.index[chosen], ranked.saliency[chosen], color=colour, label=label)
        axes.set(title=f"Block {block}", xlabel="Channels, from the most salient", xticks=[])
    figure.axes[0].set_ylabel("Saliency")
    figure.axes[-1].legend()
    return figure
