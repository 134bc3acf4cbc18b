"""What pruning removes: the channels that SFP closes, and the weights that EVIL exchanges."""

import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor

from evil_lib.plots.style import BLUE, GREY, ORANGE, panels, styled

# In the order of 2 * (kept before) + (kept now).
WEIGHT_STATES = {"pruned": "#FFFFFF", "just recalled": BLUE, "just rejected": ORANGE, "kept": "#BBBBBB"}


@styled
def saliencies(channels: pd.DataFrame) -> Figure:
    """Returns a figure with a panel for each `block`, and a bar for each of its channels.

    A row is a channel, with its `saliency` and whether it stays `open`.

    >>> import pandas as pd
    >>> from evil_lib import plots
    >>> plots.saliencies(pd.DataFrame({"block": 1, "saliency": [0.1, 0.4], "open": [False, True]}))
    <Figure size ...>
    """
    blocks = channels.groupby("block")
    figure, grid = panels(1, len(blocks), height=2.8, sharey=True)
    for axes, (block, rows) in zip(grid, blocks, strict=True):
        ranked = rows.sort_values("saliency", ascending=False, ignore_index=True)
        axes.bar(ranked.index[ranked.open], ranked.saliency[ranked.open], color=BLUE, label="stays open")
        axes.bar(ranked.index[~ranked.open], ranked.saliency[~ranked.open], color=ORANGE, label="closed")
        axes.set(title=f"Block {block}", xlabel="Channels, from the most salient", xticks=[])
    grid[0].set_ylabel("Saliency")
    grid[-1].legend()
    return figure


@styled
def mask_change(before: Tensor, now: Tensor, title: str) -> Figure:
    """Returns a figure of one layer's weights, coloured by what two masks of it say of each."""
    figure, (axes,) = panels(1, 1, height=3.0)
    states = (2 * before + now).flatten(1).numpy()
    axes.imshow(states, ListedColormap(list(WEIGHT_STATES.values())), vmin=0, vmax=3, aspect="auto")
    axes.set(xlabel="Input channel and place in the kernel", ylabel="Output channel", title=title)
    handles = [Patch(facecolor=colour, edgecolor=GREY, label=name) for name, colour in WEIGHT_STATES.items()]
    figure.legend(handles=handles, loc="outside right center")
    return figure
