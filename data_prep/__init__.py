"""Sources in, a `Benchmark` out."""

import sys

from data_prep.arrays import from_arrays
from data_prep.benchmark import Benchmark
from data_prep.catalogue import inspect, load
from data_prep.items import from_dataset
from data_prep.support import errors, options
from data_prep.support.errors import InputError

__all__ = ["Benchmark", "InputError", "from_arrays", "from_dataset", "inspect", "load"]

sys.modules.update({"data_prep.errors": errors, "data_prep.options": options})  # as they were released
