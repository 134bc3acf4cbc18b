"""The record that a failed run leaves in its folder, until it is tried again."""

import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from data_prep.support.errors import InputError
from evil_lib.runs import store
from evil_lib.tables.reading import FAILURE


def describe(error: BaseException) -> str:
    """In one line."""
    text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())


def record_failure(folder: Path, config: Mapping[str, Any], cause: BaseException | str) -> str:
    """Returns the cause in words."""
    words = cause if isinstance(cause, str) else describe(cause)
    stack = None if isinstance(cause, str) else "".join(traceback.format_exception(cause))
    with suppress(InputError):  # a full disk may be why the run failed, and must not hide that
        store.write_record(folder / FAILURE, {"error": words, "traceback": stack, "config": config})
    return words


def forget_failure(folder: Path) -> None:
    with suppress(OSError):  # if the folder is read-only, the run will say so
        (folder / FAILURE).unlink()
