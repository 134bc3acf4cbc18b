"""Each method's steps, as a diagram."""

from typing import NamedTuple

from matplotlib.figure import Figure

from evil_lib.plots.style import COLOURS, GREY, panels, styled


class Flow(NamedTuple):
    steps: dict[str, str]  # each one's title and text
    loop: tuple[int, int, str]  # from one step back to another, and when


FLOWS = {
    "evil": Flow(
        {
            "Warm up": "Train all weights for\na fifth of the run",
            "Prune": "Keep each layer's\nlargest weights",
            "Train the kept": "On the classes\n(Eq. 1)",
            "Probe the pruned": "Can they tell the\ndomain? (Eq. 2)",
            "Swap": "Reject and recall by\nleast gradient (Eq. 3)",
        },
        (4, 2, "at intervals, swapping fewer each time"),
    ),
    "sfp": Flow(
        {
            "Gate": "Scale each channel\nby a learned score",
            "Flag": "Samples with a loss\nbelow Δ (Eq. 9)",
            "Penalise": "Shrink their\nfeatures (Eq. 16)",
            "Prune": "Halfway, close the\nweakest channels",
            "Fine-tune": "The open channels,\nwith the same loss",
        },
        (2, 1, "every step"),
    ),
    "rebalance": Flow(
        {
            "Bias model": "A tiny network\nlearns the shortcut",
            "Flag": "The samples that\nit gets wrong",
            "Draw": "Flagged samples\nmore often",
            "Doubt": "Weigh each by the\ntrust in its label",
            "Train": "With margins\nand contrast",
        },
        (4, 2, "every step"),
    ),
}


@styled
def flow(method: Flow) -> Figure:
    figure, (axes,) = panels(1, 1, height=1.6)
    last, first, when = method.loop
    arrow = {"arrowstyle": "-|>", "color": GREY, "shrinkA": 0, "shrinkB": 0}
    for at, (title, text) in enumerate(method.steps.items()):
        colour = COLOURS[1] if first <= at <= last else COLOURS[0]
        axes.bar(at, 1, 0.84, color=colour, alpha=0.15)
        axes.text(at, 0.76, title, ha="center", va="center", weight="bold", color=colour)
        axes.text(at, 0.34, text, ha="center", va="center")
        if at:
            axes.annotate("", (at - 0.42, 0.5), (at - 0.58, 0.5), arrowprops=arrow)
    axes.plot([last, last, first], [0, -0.28, -0.28], color=GREY, linewidth=1)
    axes.annotate("", (first, 0), (first, -0.28), arrowprops=arrow)
    axes.text((first + last) / 2, -0.44, when, ha="center", va="center", color=GREY)
    axes.set(xlim=(-0.45, len(method.steps) - 0.55), ylim=(-0.55, 1))
    axes.set_axis_off()
    return figure
