"""EVIL and SFP: out-of-distribution generalization by sparse training."""

from data_prep.errors import InputError
from data_prep.options import option
from evil_lib import analysis, penalties, sparsity
from evil_lib.experiments.compare import compare
from evil_lib.experiments.run import Run, load_run
from evil_lib.experiments.train import train
from evil_lib.extending.conformance import check
from evil_lib.extending.register import register
from evil_lib.parts import Objective, Sparsifier
from evil_lib.reports.flagged import flagged
from evil_lib.reports.formats import render
from evil_lib.version import __version__

__all__ = [
    "InputError",
    "Objective",
    "Run",
    "Sparsifier",
    "__version__",
    "analysis",
    "check",
    "compare",
    "flagged",
    "load_run",
    "option",
    "penalties",
    "register",
    "render",
    "sparsity",
    "train",
]
