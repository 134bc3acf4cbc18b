"""What a network answers, and where it looks."""

import textwrap

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.ndimage import gaussian_filter

from data_prep.preview import mosaic
from data_prep.support.errors import InputError
from evil_lib.plots.style import COLOURS, panels, styled

COLUMNS = 8
MOST_CLASSES = 20
OTHERS, AMONG_OTHERS = "(all others)", "(a wrong one of the others)"
BLUR = 1 / 16  # of an image's side; single pixels are noisy, and strided convolutions leave a grid


@styled
def confusion(predictions: pd.DataFrame) -> Figure:
    """From `tables.predictions`: how many images of each class got each prediction.

    Of more than twenty classes it shows those with the most mistakes, and pools the others. Their
    mistakes among themselves have a column of their own, so the diagonal holds only right answers.

    >>> confusion(pd.DataFrame({"label": ["cat", "cat", "dog"], "prediction": ["cat", "dog", "dog"]}))
    <Figure size ...>
    """
    _require(predictions, "predictions", "label", "prediction")
    pairs = predictions[["label", "prediction"]].astype(str)
    names = sorted({*pairs.label, *pairs.prediction}, key=lambda name: (len(name) * name.isdecimal(), name))
    rows = columns = list(range(len(names)))
    true, said = (pd.Index(names).get_indexer(pairs[name]) for name in pairs)
    if len(names) > MOST_CLASSES:
        wrong = true != said
        confused = np.bincount([*true[wrong], *said[wrong]], minlength=len(names))
        kept = sorted(np.argsort(-confused, kind="stable")[:MOST_CLASSES])
        others, among_others = len(names), len(names) + 1  # numbers, since a class may have any name
        true, said = (np.where(np.isin(each, kept), each, others) for each in (true, said))
        said[wrong & (true == said)] = among_others
        names, rows, columns = [*names, OTHERS, AMONG_OTHERS], [*kept, others], [*kept, others, among_others]
    counts = pd.crosstab(true, said).reindex(index=rows, columns=columns, fill_value=0)
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    side = 3 + 0.25 * len(columns)
    figure = Figure(figsize=(side + 1, side), layout="compressed")
    axes = figure.subplots()
    cells = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts.to_numpy()):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(count or ""), ha="center", va="center", color=colour, fontsize=8)
    ticks = [_wrapped(names[column], 24) for column in columns]
    axes.set_xticks(range(len(columns)), ticks, rotation=90 if max(map(len, ticks)) > 3 else 0)
    axes.set_yticks(range(len(rows)), ticks[: len(rows)])
    axes.set(xlabel="Prediction", ylabel="True class")
    figure.colorbar(cells, label="Share of the true class's images", format=PercentFormatter(1), shrink=0.7)
    return figure


@styled
def mistakes(mistakes: pd.DataFrame) -> Figure:
    """From `tables.mistakes`: each image, with its true class above and the run's answer below.

    >>> import data_prep, evil_lib.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> mistakes(evil_lib.tables.mistakes(evil_lib.train(data, "evil", steps=5, width=2), data))
    <Figure size ...>
    """
    _require(mistakes, "mistakes", "image", "label", "prediction", "confidence")
    rows = max(1, -(-len(mistakes) // COLUMNS))
    figure, grid = panels(rows, COLUMNS, height=0.3 + 1.65 * rows)
    for row, axes in zip(mistakes.itertuples(), grid[:], strict=False):
        _picture(axes, _pixels(row.image))
        axes.set_title(_wrapped(f"is {row.label}"), fontsize=8)
        _answer(axes, row.prediction, row.confidence, correct=False)
    for axes in grid[len(mistakes) :]:
        axes.set_axis_off()
    figure.suptitle("The most confident mistakes" if len(mistakes) else "No mistakes")
    return figure


@styled
def saliency(maps: pd.DataFrame) -> Figure:
    """From `tables.saliency`: the images, and under them a row for each run.

    A map is bright where the pixels speak for the run's prediction. Each has a scale of its own, so compare
    where maps are bright, and not how bright they are.

    >>> import data_prep, evil_lib.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> saliency(evil_lib.tables.saliency([evil_lib.train(data, "evil", steps=5, width=2)], data, count=2))
    <Figure size ...>
    """
    _require(maps, "saliency", "run", "row", "image", "saliency")
    runs, images = maps.groupby("run", sort=False), maps.drop_duplicates("row")
    columns = {row: column for column, row in enumerate(images.row)}
    size = 0.5 + 1.1 * max(4, len(images)), 0.4 + 1.45 * (len(runs) + 1)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(runs) + 1, len(images), squeeze=False)
    for axes, row in zip(grid[0], images.itertuples(), strict=True):
        _picture(axes, _pixels(row.image))
        axes.set_title(_wrapped(f"is {row.label}"), fontsize=8)
    grid[0, 0].set_ylabel("Image")
    for line, (name, rows) in zip(grid[1:], runs, strict=True):
        line[0].set_ylabel("\n".join(map(_wrapped, str(name).splitlines())))
        for row in rows.itertuples():
            axes = line[columns[row.row]]
            evidence = gaussian_filter(row.saliency, BLUR * len(row.saliency)).clip(min=0)
            _picture(axes, _pixels(row.image).mean(2))  # faintly, to find one's way by
            axes.imshow(evidence, cmap="inferno", vmin=0, vmax=np.quantile(evidence, 0.99) or 1, alpha=0.75)
            _answer(axes, row.prediction, row.confidence, row.correct)
    figure.suptitle("Bright pixels speak for the network's answer")
    return figure


def _require(table: pd.DataFrame, maker: str, *columns: str) -> None:
    if not isinstance(table, pd.DataFrame) or not set(columns) <= set(table):
        raise InputError(f"This plot takes the table that evil_lib.tables.{maker} returns.")


def _pixels(image: np.ndarray) -> np.ndarray:
    return mosaic(torch.tensor(image[None]), rows=1)[:-1, :-1].numpy()


def _picture(axes: Axes, pixels: np.ndarray) -> None:
    axes.imshow(pixels, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _answer(axes: Axes, prediction: str, confidence: float, correct: bool) -> None:
    text = f"{_wrapped(f'says {prediction}')}\n{confidence:.0%}, {'right' if correct else 'wrong'}"
    axes.set_xlabel(text, fontsize=8, color=COLOURS[0 if correct else 1])


def _wrapped(text: str, width: int = 18) -> str:
    """At most two lines, which never part a dollar from the backslash that keeps it text."""
    lines = textwrap.wrap(text.replace(r"\$", "$"), width)
    return ("\n".join(lines[:2]) + "…" * (len(lines) > 2)).replace("$", r"\$")
