"""Running out of memory, as a mistake that names the option to lower."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import psutil

from data_prep.support.errors import InputError

OUT_OF_MEMORY = re.compile("out of memory|DefaultCPUAllocator|bad_alloc")  # torch's words


def require_memory(size: int) -> None:
    """Before the work, because a system may promise memory that it lacks, and kill the process later."""
    if size > psutil.virtual_memory().total:
        raise MemoryError
    np.empty(size, np.uint8)  # costs nothing while untouched, and fails under a limit such as ulimit's


@contextmanager
def memory_errors(message: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        raise InputError(message) from error
