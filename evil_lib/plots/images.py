"""The data itself, and what its shortcut costs."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from data_prep.support.errors import InputError
from evil_lib.plots.style import paired_bars, panels, picture, styled, tiled


@styled
def datasets(pictures: pd.DataFrame) -> Figure:
    """Returns SFP's Fig. 3, of two training domains and the test, from `tables.pictures` with a `dataset`.

    >>> import data_prep
    >>> from evil_lib import plots, tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> plots.datasets(tables.pictures(data).assign(dataset="digits"))
    <Figure size ...>
    """
    sets = pictures.groupby("dataset", sort=False, dropna=False)
    figure, grid = panels(len(sets), 3, height=0.4 + 1.2 * len(sets))
    for line, (dataset, rows) in zip(grid.reshape(-1, 3), sets, strict=True):
        *training, test = rows.domain.unique()
        for axes, domain in zip(line, (training[0], training[-1], test), strict=True):
            picture(axes, tiled(rows.image[rows.domain == domain]), title=domain)
        line[0].set_ylabel(str(dataset))
    return figure


@styled
def train_and_test(pictures: pd.DataFrame) -> Figure:
    """Returns a figure of the first training domain beside the test domain, from `tables.pictures`.

    >>> import data_prep
    >>> from evil_lib import plots, tables
    >>> plots.train_and_test(tables.pictures(data_prep.load("full-colored-mnist", digits="sample")))
    <Figure size ...>
    """
    figure, (left, right) = panels(1, 2, height=2.1)
    first, *_, last = pictures.domain.unique()
    picture(left, tiled(pictures.image[pictures.domain == first]), title="Training images")
    picture(right, tiled(pictures.image[pictures.domain == last]), title="Test images")
    return figure


@styled
def painted(pictures: pd.DataFrame, title: str) -> Figure:
    """Returns a figure of the column `image`, in four rows."""
    figure, (axes,) = panels(1, 1, height=2.9)
    picture(axes, tiled(pictures.image, rows=4), title=title)
    return figure


@styled
def shortcut(table: pd.DataFrame) -> Figure:
    """Returns a figure of each bias's images above its accuracies.

    The table is `tables.pictures` and `tables.scores`, each with a `bias` column, joined.

    >>> import data_prep, pandas as pd
    >>> from evil_lib import plots, tables, train
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> both = [tables.pictures(data), tables.scores([train(data, "evil", steps=5, width=2)])]
    >>> plots.shortcut(pd.concat(both, ignore_index=True).assign(bias="0.8, 0.6"))
    <Figure size ...>
    """
    places: list[Any] = [str(place) for place in range(table.bias.nunique())]
    figure = Figure(figsize=(9, 3.7), layout="constrained")
    grid = figure.subplot_mosaic([places, ["bars"] * len(places)], height_ratios=(1, 3))
    pictures, scores = table[table.image.notna()], table.dropna(subset="test_accuracy")
    for place, (bias, rows) in zip(places, pictures.groupby("bias", sort=False), strict=False):
        last_training_domain = rows.domain.unique()[-2]
        picture(grid[place], tiled(rows.image[rows.domain == last_training_domain]), title=f"Bias {bias}")
    grid["0"].set_ylabel("Training\nimages")
    bars = grid["bars"]
    paired_bars(bars, scores, "coloured as in training", "random colours")
    ylabel = "Accuracy of ERM" if set(scores.method) == {"erm"} else "Accuracy"
    bars.set(xlim=(-0.5, len(bars.get_xticks()) - 0.5), ylim=(0, 1.2), yticks=np.linspace(0, 1, 5))
    bars.set(xlabel="Bias ratio of the training domains", ylabel=ylabel)
    bars.legend(ncols=2, loc="upper center")
    return figure


@styled
def group_accuracies(answers: pd.DataFrame) -> Figure:
    """Returns a figure with a panel for each `network`, and in it a square for each group.

    A row is an image, with its `label`, its `colour` and whether the answer was `correct`.

    >>> import pandas as pd
    >>> from evil_lib import plots
    >>> answers = pd.DataFrame({"label": [0, 0, 1], "colour": [0, 1, 1], "correct": [True, False, True]})
    >>> plots.group_accuracies(answers.assign(network="mine"))
    <Figure size ...>
    """
    networks = answers.groupby("network", sort=False)
    figure, grid = panels(1, len(networks), height=3.1, sharey=True)
    for axes, (network, rows) in zip(grid, networks, strict=True):
        means = rows.groupby(["label", "colour"]).correct.mean().unstack()
        sns.heatmap(means, vmin=0, vmax=1, cmap="Blues", cbar=False, linewidths=0.5, ax=axes)
        axes.set(title=network, xlabel="Has the colour of class", ylabel="")
        axes.tick_params(length=0, rotation=0)
    grid[0].set_ylabel("True class")
    figure.colorbar(axes.collections[0], ax=axes, label="Test accuracy", format=PercentFormatter(1))
    return figure


@styled
def construction(steps: pd.DataFrame) -> Figure:
    """Returns a figure of how each class's image is made, from `data_prep.objects.construction_steps`.

    >>> import data_prep.objects
    >>> from evil_lib import plots
    >>> data = data_prep.load("colored-object", objects="stand-in", train_per_class=4, image_size=16)
    >>> plots.construction(data_prep.objects.construction_steps(data))
    <Figure size ...>
    """
    if steps.duplicated(["step", "name"]).any():
        raise InputError("construction draws the steps of one benchmark, but these are of several.")
    rows, names = list(steps.step.unique()), list(steps.name.unique())
    figure, (axes,) = panels(1, 1, height=0.7 + 0.86 * len(rows))
    for step, name, image in zip(steps.step, steps.name, steps.image, strict=True):
        x, y = names.index(name), rows.index(step)
        axes.imshow(image.transpose(1, 2, 0), extent=(x - 0.47, x + 0.47, y + 0.47, y - 0.47))
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(rows)), rows, rotation=90, va="center")
    axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    return figure
