"""Running out of memory, as a mistake that names the option to lower."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from data_prep.support.errors import InputError


def require_memory(size: int) -> None:
    """Before the work, and at no cost: the system refuses what it could never hold, even if untouched."""
    np.empty(size, np.uint8)


@contextmanager
def memory_errors(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "DefaultCPUAllocator" not in str(error):
            raise
        raise InputError(f"The data does not fit in this machine's memory. {advice}") from error
