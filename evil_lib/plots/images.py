"""Figures that show the data itself."""

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from data_prep.preview import mosaic
from evil_lib.plots.style import paired_bars, panels, styled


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
