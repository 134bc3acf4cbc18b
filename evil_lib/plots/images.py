"""Figures that show the data itself."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from data_prep.preview import mosaic
from data_prep.support.errors import InputError
from evil_lib.plots.style import COLOURS, GREY, paired_bars, palette, panels, styled


def _show(axes: Axes, pictures: pd.DataFrame) -> None:
    axes.imshow(mosaic(torch.from_numpy(np.stack(pictures.image.tolist()))).numpy(), interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


@styled
def datasets(pictures: pd.DataFrame) -> Figure:
    """SFP's Fig. 3, from `tables.pictures` with a `dataset` column: two training domains and the test.

    >>> import data_prep, evil_lib.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> datasets(evil_lib.tables.pictures(data).assign(dataset="digits"))
    <Figure size ...>
    """
    sets = pictures.groupby("dataset", sort=False, dropna=False)
    figure, grid = panels(len(sets), 3, height=0.4 + 1.2 * len(sets))
    for row, (dataset, rows) in enumerate(sets):
        *training, test = rows.domain.unique()
        for column, domain in enumerate((training[0], training[-1], test)):
            _show(grid[3 * row + column], rows[rows.domain == domain])
            grid[3 * row + column].set_title(domain)
        grid[3 * row].set_ylabel(str(dataset))
    return figure


@styled
def train_and_test(pictures: pd.DataFrame) -> Figure:
    """From `tables.pictures`: the first training domain beside the test domain.

    >>> import data_prep, evil_lib.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> train_and_test(evil_lib.tables.pictures(data))
    <Figure size ...>
    """
    figure, grid = panels(1, 2, height=2.1)
    first, *_, last = pictures.domain.unique()
    for axes, domain, title in zip(grid, (first, last), ("Training images", "Test images"), strict=True):
        _show(axes, pictures[pictures.domain == domain])
        axes.set_title(title)
    return figure


@styled
def shortcut(table: pd.DataFrame) -> Figure:
    """From `tables.pictures` and `tables.scores`, each with a `bias` column, concatenated.

    >>> import data_prep, evil_lib.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> both = [evil_lib.tables.pictures(data), evil_lib.tables.scores([run])]
    >>> shortcut(pd.concat(both, ignore_index=True).assign(bias="0.8, 0.6"))
    <Figure size ...>
    """
    biases = list(table.bias.unique())
    figure = Figure(figsize=(9, 3.7), layout="constrained")
    grid = figure.subplot_mosaic(
        [list(map(str, range(len(biases)))), ["bars"] * len(biases)], height_ratios=(1, 3)
    )
    pictures, scores = table[table.image.notna()], table.dropna(subset="test_accuracy")
    for column, (bias, rows) in enumerate(pictures.groupby("bias", sort=False)):
        last_training_domain = rows.domain.unique()[-2]
        _show(grid[str(column)], rows[rows.domain == last_training_domain])
        grid[str(column)].set_title(f"Bias {bias}")
    grid["0"].set_ylabel("Training\nimages")
    bars = grid["bars"]
    paired_bars(bars, scores, ("coloured as in training", "random colours"))
    ylabel = "Accuracy of ERM" if set(scores.method) == {"erm"} else "Accuracy"
    bars.set(xlim=(-0.5, len(bars.get_xticks()) - 0.5), ylim=(0, 1.2))
    bars.set(xlabel="Bias ratio of the training domains", ylabel=ylabel)
    bars.set_yticks(np.linspace(0, 1, 5))
    bars.legend(ncols=2, loc="upper center")
    return figure


@styled
def group_accuracies(answers: pd.DataFrame) -> Figure:
    """A panel a `network` and a square a group, from a row an image with its `label`, `colour` and `correct`.

    >>> answers = pd.DataFrame({"label": [0, 0, 1], "colour": [0, 1, 1], "correct": [True, False, True]})
    >>> group_accuracies(answers.assign(network="mine"))
    <Figure size ...>
    """
    networks = answers.groupby("network", sort=False)
    figure, grid = panels(1, len(networks), height=3.1, sharey=True)
    for axes, (network, rows) in zip(grid, networks, strict=True):
        means = rows.groupby(["label", "colour"]).correct.mean().unstack()
        sns.heatmap(means, vmin=0, vmax=1, cmap="Blues", cbar=False, linewidths=0.5, ax=axes)
        axes.set(title=network, xlabel="Has the colour of class", ylabel="")
        axes.tick_params(length=0, rotation=0)
    figure.axes[0].set_ylabel("True class")
    figure.colorbar(axes.collections[0], ax=axes, label="Test accuracy", format=PercentFormatter(1))
    return figure


@styled
def construction(steps: pd.DataFrame) -> Figure:
    """From `data_prep.objects.construction_steps`: a column a class, and a row a step.

    >>> import data_prep
    >>> data = data_prep.load("colored-object", objects="stand-in", train_per_class=4, image_size=16)
    >>> construction(data_prep.objects.construction_steps(data))
    <Figure size ...>
    """
    if steps.duplicated(["step", "name"]).any():
        raise InputError("construction draws the steps of one benchmark, but these are of several.")
    rows, names = list(steps.step.unique()), list(steps.name.unique())
    figure, (axes,) = panels(1, 1, height=0.7 + 0.86 * len(rows))
    for step, name, image in zip(steps.step, steps.name, steps.image, strict=True):
        x, y = names.index(name), rows.index(step)
        extent = (x - 0.47, x + 0.47, y + 0.47, y - 0.47)
        axes.imshow(image.transpose(1, 2, 0), extent=extent, interpolation="nearest")
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(rows)), rows, rotation=90, va="center")
    axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure


@styled
def background_cost(scores: pd.DataFrame) -> Figure:
    """From `tables.scores`, with `dataset` and `bias` columns: a panel a dataset, two bars a bias.

    >>> scores = pd.DataFrame({"bias": ["0", "0.9"], "validation_accuracy": 0.8, "test_accuracy": [0.8, 0.4]})
    >>> background_cost(scores.assign(dataset="mine"))
    <Figure size ...>
    """
    datasets = scores.groupby("dataset", sort=False, dropna=False)
    figure, grid = panels(1, len(datasets), sharey=True)
    for axes, (dataset, rows) in zip(grid, datasets, strict=True):
        paired_bars(axes, rows, ("backgrounds as in training", "random backgrounds"))
        axes.set(title=dataset, xlabel="Bias of the training domains", ylim=(0, 1.05))
    figure.axes[0].set_ylabel("Accuracy")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), ncols=2, loc="outside upper center")
    return figure


ROWS = 4
# By 2 * (kept before) + (kept now).
WEIGHT_STATES = {
    "pruned": "#FFFFFF",
    "just recalled": COLOURS[0],
    "just rejected": COLOURS[1],
    "kept": "#BBBBBB",
}


@styled
def votes(errors: pd.DataFrame, kept: Mapping[str, tuple[float, float]], p: float) -> Figure:
    """`errors` has a column a strategy, by p. `kept` has its expected invariant and spurious weights."""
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


@styled
def painted(images: Tensor, title: str) -> Figure:
    figure, (axes,) = panels(1, 1, height=2.9)
    axes.imshow(mosaic(images, ROWS).numpy(), interpolation="nearest")
    axes.set_title(title)
    axes.set_axis_off()
    return figure


@styled
def mask_change(before: Tensor, now: Tensor, title: str) -> Figure:
    figure, (axes,) = panels(1, 1, height=3.0)
    states = (2 * before + now).flatten(1).numpy()
    colours = ListedColormap(list(WEIGHT_STATES.values()))
    axes.imshow(states, colours, vmin=0, vmax=3, interpolation="nearest", aspect="auto")
    axes.set(xlabel="Input channel and place in the kernel", ylabel="Output channel", title=title)
    handles = [Patch(facecolor=colour, edgecolor=GREY, label=name) for name, colour in WEIGHT_STATES.items()]
    figure.legend(handles=handles, loc="outside right center")
    return figure


@styled
def guesses(images: Tensor, label: int, chances: Mapping[str, Tensor]) -> Figure:
    """One digit in every colour, and under each the networks' answers."""
    figure, (shown, answers) = panels(
        2, 1, 1.35 + 0.4 * len(chances), height_ratios=(2, len(chances)), sharex=True
    )
    strip = images.permute(2, 0, 3, 1).flatten(1, 2).numpy()
    shown.imshow(strip, extent=(-0.5, len(images) - 0.5, 0, 1), interpolation="nearest", aspect="auto")
    shown.set_axis_off()
    for row, each in enumerate(chances.values()):
        for column, (chance, guess) in enumerate(zip(*each.max(1), strict=True)):
            look = {"color": GREY} if guess == label else {"color": COLOURS[1], "weight": "bold"}
            answers.text(column, row, f"{int(guess)} ({chance:.0%})", look, ha="center", va="center")
    answers.set_yticks(range(len(chances)), list(chances))
    answers.set(xticks=range(len(images)), ylim=(len(chances) - 0.5, -0.5))
    answers.set_xlabel(f"The class whose colour this {label} has. Mistakes are in bold.")
    return figure
