"""Measurements of a network. Each takes any classifier and a batch, and leaves the classifier as it was."""

from evil_lib.analysis.attribution import saliency
from evil_lib.analysis.flops import count_flops
from evil_lib.analysis.hessian import Spectrum, hessian_spectrum
from evil_lib.analysis.loss_tracking import loss_split
from evil_lib.analysis.perturbation import sharpness
from evil_lib.analysis.variance import gradient_variance

__all__ = [
    "Spectrum",
    "count_flops",
    "gradient_variance",
    "hessian_spectrum",
    "loss_split",
    "saliency",
    "sharpness",
]
