"""Each method's idea and its steps, as drawings. Their weights and losses are made up."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evil_lib.plots.style import BLUE, CENTRED, GREEN, GREY, ORANGE, panels, styled

# A weight joins unit i of one layer to unit j of the next.
WEIGHTS = set(product(range(3), range(3)))
KEPT = {(0, 1), (1, 0), (1, 1), (2, 2)}
REJECTED, RECALLED = (1, 0), (1, 2)
STEPS = {
    "evil": {
        "Warm up": "Train all weights for\na fifth of the run",
        "Prune": "Keep each layer's\nlargest weights",
        "Train the kept": "On the classes\n(Eq. 1)",
        "Probe the pruned": "Can they tell the\ndomain? (Eq. 2)",
        "Swap": "Reject and recall by\nleast gradient (Eq. 3)",
    },
    "sfp": {
        "Gate": "Scale each channel\nby a learned score",
        "Flag": "Samples with a loss\nbelow Δ (Eq. 9)",
        "Penalise": "Shrink their\nfeatures (Eq. 16)",
        "Prune": "Halfway, close the\nweakest channels",
        "Fine-tune": "The open channels,\nwith the same loss",
    },
    "rebalance": {
        "Bias model": "A tiny network\nlearns the shortcut",
        "Flag": "The samples that\nit gets wrong",
        "Draw": "Flagged samples\nmore often",
        "Doubt": "Weigh each by the\ntrust in its label",
        "Train": "With margins\nand contrast",
    },
}
# From which step a method goes back to which, and when.
LOOPS = {
    "evil": (4, 2, "at intervals, swapping fewer each time"),
    "sfp": (2, 1, "every step"),
    "rebalance": (4, 2, "every step"),
}


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": GREY})


def _weights(axes: Axes, weights: set[tuple[int, int]], colour: str, line: str, width: float) -> None:
    for source, target in sorted(weights):
        axes.plot([0, 1], [source, target], line, color=colour, linewidth=width)


def _caption(axes: Axes, title: str, text: str) -> None:
    axes.set_title(title, weight="bold")
    axes.text(0.5, -0.03, text, transform=axes.transAxes, ha="center", va="top")
    axes.set_axis_off()


@styled
def evil_idea() -> Figure:
    """Returns a drawing of one layer's kept weights, its pruned weights, and an exchange between them.

    >>> from evil_lib import plots
    >>> plots.evil_idea()
    <Figure size ...>
    """
    figure, (task, probe, swap) = panels(1, 3, height=2.7)
    _weights(task, KEPT, BLUE, "-", 2)
    _weights(probe, WEIGHTS - KEPT, ORANGE, "--", 1.5)
    _weights(swap, KEPT - {REJECTED}, BLUE, "-", 2)
    _weights(swap, {REJECTED}, GREY, ":", 1.5)
    _weights(swap, {RECALLED}, GREEN, "-", 3.5)
    swap.text(0.85, 0.3, "rejected weight", color=GREY, va="top", weight="bold")
    swap.text(0.85, 1.7, "recalled weight", color=GREEN, va="bottom", weight="bold")
    for axes, question, colour in ((task, "Which\nclass?", BLUE), (probe, "Which\ndomain?", ORANGE)):
        axes.text(-0.62, 1, "image", CENTRED)
        _arrow(axes, (-0.38, 1), (-0.12, 1))
        _arrow(axes, (1.12, 1), (1.38, 1))
        axes.text(1.42, 1, question, color=colour, va="center", weight="bold")
    for axes in (task, probe, swap):
        axes.plot([0, 0, 0, 1, 1, 1], [0, 1, 2] * 2, "o", color="white", markeredgecolor="black", ms=13)
        axes.set(xlim=(-0.95, 2.05), ylim=(2.3, -0.3))
    _caption(task, "1. Train the kept weights", "They learn the task,\nas in any network.")
    _caption(probe, "2. Question the pruned weights", "Which of them react most\nto the image's domain?")
    exchange = "Out goes one that the task ignores.\nIn comes one that ignores the domain."
    _caption(swap, "3. Swap a few", exchange)
    return figure


@styled
def sfp_idea() -> Figure:
    """Returns a drawing of a batch's losses, the push on the channels, and the channels that are left.

    >>> from evil_lib import plots
    >>> plots.sfp_idea()
    <Figure size ...>
    """
    figure, (flag, shrink, prune) = panels(1, 3, height=2.7)
    losses, threshold = np.array([0.2, 0.1, 0.9, 0.25, 0.15, 0.3, 1.0, 0.1, 0.2]), 0.45
    flag.bar(range(len(losses)), losses, color=np.where(losses < threshold, ORANGE, BLUE))
    flag.axhline(threshold, color="black", linestyle="--", linewidth=1)
    flag.text(4, threshold + 0.03, "threshold", ha="center")
    flag.text(4, 0.95, "hard", CENTRED, color=BLUE, weight="bold")
    flag.text(3.5, 0.35, "easy", CENTRED, color=ORANGE, weight="bold")

    reads = np.array(["shape", "colour", "shape", "colour", "shape"])
    before, after = np.array([0.8, 1.0, 0.65, 0.9, 0.75]), np.array([0.72, 0.2, 0.6, 0.15, 0.68])
    colours = np.where(reads == "colour", ORANGE, BLUE)
    shrink.bar(range(len(reads)), before, fill=False, edgecolor=GREY, linestyle=":")
    shrink.bar(range(len(reads)), after, color=colours)
    prune.bar(range(len(reads)), after * (reads == "shape"), color=colours)
    for at in np.flatnonzero(reads == "colour").tolist():
        _arrow(shrink, (at, before[at] - 0.05), (at, after[at] + 0.03))
        prune.plot(at, 0.1, "x", color=ORANGE, markersize=13, markeredgewidth=2.5)
    for axes, (at, name) in product((shrink, prune), enumerate(reads)):
        axes.text(at, -0.07, name, CENTRED, color=colours[at], fontsize=8)
    for axes in (flag, shrink, prune):
        axes.set_ylim(-0.13, 1.08)
    _caption(flag, "1. Flag the easy images", "A bar is one image's loss.\nA low loss suggests the shortcut.")
    hope = "A bar is one channel's response.\nThe hope: colour channels fade most."
    _caption(shrink, "2. Turn down what they excite", hope)
    _caption(prune, "3. Prune the faded channels", "The rest of the network\ngoes on training.")
    return figure


@styled
def flow(method: str) -> Figure:
    """Returns a diagram of the `STEPS` of a method, with those that it repeats in orange."""
    figure, (axes,) = panels(1, 1, height=1.6)
    last, first, when = LOOPS[method]
    arrow = {"arrowstyle": "-|>", "color": GREY, "shrinkA": 0, "shrinkB": 0}
    for at, (title, text) in enumerate(STEPS[method].items()):
        colour = ORANGE if first <= at <= last else BLUE
        axes.bar(at, 1, 0.84, color=colour, alpha=0.15)
        axes.text(at, 0.76, title, CENTRED, weight="bold", color=colour)
        axes.text(at, 0.34, text, CENTRED)
        if at:
            axes.annotate("", (at - 0.42, 0.5), (at - 0.58, 0.5), arrowprops=arrow)
    axes.plot([last, last, first], [0, -0.28, -0.28], color=GREY, linewidth=1)
    axes.annotate("", (first, 0), (first, -0.28), arrowprops=arrow)
    axes.text((first + last) / 2, -0.44, when, CENTRED, color=GREY)
    axes.set(xlim=(-0.45, len(STEPS[method]) - 0.55), ylim=(-0.55, 1))
    axes.set_axis_off()
    return figure
