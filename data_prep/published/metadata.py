"""Reading the tables and JSON files that come with a set."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from data_prep.support.errors import InputError


@contextmanager
def reading(path: Path, advice: str) -> Iterator[None]:
    """Blames `path` for what goes wrong in making sense of its content."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {advice}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"{path} is not as expected: {problem.rstrip('.')}. {advice}") from error


def read_columns(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """As text, so that no name is taken for a number or for a missing value."""
    table = pd.read_csv(path, usecols=lambda name: name in columns, dtype=object, na_filter=False)
    if missing := [name for name in columns if name not in table]:
        raise KeyError(missing[0])
    if table.empty:
        raise ValueError("it has no rows")
    return table


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
