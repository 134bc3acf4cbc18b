"""A DataFrame in, a Figure out. A line is the mean over seeds, a band spans them, and a loose dot is one."""

from evil_lib.plots.accuracy import comparison, evil_training
from evil_lib.plots.answers import confusion, mistakes, saliency
from evil_lib.plots.images import background_cost, construction, datasets, shortcut
from evil_lib.plots.probes import gradient_variance, group_losses, threshold
from evil_lib.plots.surface import hessian, sharpness
from evil_lib.plots.theory import linear_model, proposition

__all__ = [
    "background_cost",
    "comparison",
    "confusion",
    "construction",
    "datasets",
    "evil_training",
    "gradient_variance",
    "group_losses",
    "hessian",
    "linear_model",
    "mistakes",
    "proposition",
    "saliency",
    "sharpness",
    "shortcut",
    "threshold",
]
