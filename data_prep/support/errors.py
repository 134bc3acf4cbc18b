"""The error that a user can mend."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path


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
    """What the system refuses is the user's to mend. Without an `action`, its file is named."""
    try:
        yield
    except OSError as error:
        action = action or (f"open {str(error.filename)!r}" if error.filename else "read the data")
        raise InputError(f"Cannot {action}: {error.strerror or error}. {advice}".strip()) from error


@contextmanager
def reading(path: Path, advice: str) -> Iterator[None]:
    """Blames `path` for what goes wrong in making sense of its content."""
    try:
        with file_errors(f"read {path}", advice):
            yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{path} is not as expected: {problem.rstrip('.')}. {advice}") from error
