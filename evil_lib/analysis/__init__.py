"""Measurements of a network. Each takes any classifier and a batch, and leaves the classifier as it was."""

from evil_lib.analysis.attribution import saliency
from evil_lib.analysis.curvature import Spectrum, ascended, hessian_spectrum, loss_surface, sharpness
from evil_lib.analysis.flops import count_flops
from evil_lib.analysis.loss_tracking import loss_split, score_threshold
from evil_lib.analysis.variance import disagreement, gradient_variance

__all__ = [
    "Spectrum",
    "ascended",
    "count_flops",
    "disagreement",
    "gradient_variance",
    "hessian_spectrum",
    "loss_split",
    "loss_surface",
    "saliency",
    "score_threshold",
    "sharpness",
]
