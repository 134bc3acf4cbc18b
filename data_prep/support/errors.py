"""The error that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A wrong option, or missing or damaged input. The message names the cause and the mend.

    >>> import data_prep
    >>> data_prep.load("rotated-mnist", digits="few")
    Traceback (most recent call last):
    data_prep.support.errors.InputError: Unknown digits 'few'. Choose from: full, sample.
    """


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    names = sorted(known)
    nearest = get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")
