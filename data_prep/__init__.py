"""Sources in, a `Benchmark` out."""

from data_prep.benchmark import Benchmark
from data_prep.catalogue import inspect, load
from data_prep.support.errors import InputError

__all__ = ["Benchmark", "InputError", "inspect", "load"]
