"""The error that a user can mend, and the wording of its messages."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil

OUT_OF_MEMORY = re.compile("out of memory|DefaultCPUAllocator|bad_alloc")  # torch's words


class InputError(ValueError):
    """A wrong option, or missing or damaged input. The message names the cause and the mend.

    >>> import data_prep
    >>> data_prep.load("rotated-mnist", digits="few")
    Traceback (most recent call last):
    data_prep.support.errors.InputError: Unknown digits 'few'. Choose from: full, sample.
    """

    def _render_traceback_(self) -> list[str]:
        """What Jupyter shows in place of our frames."""
        return [f"{type(self).__name__}: {self}"]


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = sorted(known)
    nearest = get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Says what to install if one of an optional extra's modules is missing."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(
            f"{purpose} needs {missing[0]}, which comes with the extra {extra!r}. "
            f'In a clone of the project, run: pip install --editable ".[{extra}]"'
        )


@contextmanager
def file_errors(action: str = "", advice: str = "") -> Iterator[None]:
    """Turns an `OSError` into an `InputError` that names the `action`, or else the file."""
    try:
        yield
    except OSError as error:
        action = action or (f"open {str(error.filename)!r}" if error.filename else "read the data")
        raise InputError(f"Cannot {action}: {error.strerror or error}. {advice}".strip()) from error


@contextmanager
def reading(path: Path, advice: str) -> Iterator[None]:
    """Turns a failure to parse the file at `path` into an `InputError` that names it."""
    try:
        with file_errors(f"read {path}", advice):
            yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{path} is not as expected: {problem.rstrip('.')}. {advice}") from error


def require_memory(size: int) -> None:
    """Raises `MemoryError` now if `size` bytes cannot fit, since the system may kill the process later."""
    if size > psutil.virtual_memory().total:
        raise MemoryError
    np.empty(size, np.uint8)  # costs nothing while untouched, and fails under a limit such as ulimit's


@contextmanager
def memory_errors(message: str) -> Iterator[None]:
    """Turns a lack of memory into an `InputError`, whose `message` should name the option to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        raise InputError(message) from error


def printable(name: object) -> str:
    """Returns a name with escapes for its control characters, and for bytes that are not UTF-8."""
    text = str(name)
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def first_few(entries: Sequence[object], shown: int = 10) -> list[str]:
    """Returns the first entries as text, followed by a count of the others.

    >>> from data_prep.support.errors import first_few
    >>> first_few("abcde", 2)
    ['a', 'b', 'and 3 more']
    """
    more = [f"and {len(entries) - shown:,} more"] if len(entries) > shown else []
    return [*map(str, entries[:shown]), *more]
