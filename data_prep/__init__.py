"""Sources in, a `Benchmark` out."""

import sys

from data_prep.benchmark import Benchmark
from data_prep.catalogue import inspect, load
from data_prep.support import errors, options
from data_prep.support.errors import InputError

__all__ = ["Benchmark", "InputError", "inspect", "load"]

sys.modules.update({"data_prep.errors": errors, "data_prep.options": options})  # as they were released
