"""How the object benchmarks are made, and what their backgrounds cost."""

import pandas as pd
from matplotlib.figure import Figure

from data_prep.support.errors import InputError
from evil_lib.plots.style import paired_bars, panels, styled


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
