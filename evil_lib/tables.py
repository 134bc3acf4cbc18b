"""Runs and benchmarks as tidy tables, ready for `evil_lib.plots`. The code is in `reports/`."""

from evil_lib.reports.answers import accuracies, mistakes, predictions, saliency
from evil_lib.reports.statistics import summarise
from evil_lib.reports.tables import events, histories, pictures, scores, spectra

__all__ = [
    "accuracies",
    "events",
    "histories",
    "mistakes",
    "pictures",
    "predictions",
    "saliency",
    "scores",
    "spectra",
    "summarise",
]
