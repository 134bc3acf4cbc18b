"""Runs and benchmarks as tidy tables, ready for `evil_lib.plots`. The code is in `reports/`."""

from evil_lib.reports.statistics import summarise
from evil_lib.reports.tables import events, histories, pictures, scores, spectra

__all__ = ["events", "histories", "pictures", "scores", "spectra", "summarise"]
