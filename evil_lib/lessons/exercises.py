"""The self-check of the lessons' exercises."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
import yaml

from data_prep.support.errors import InputError, unknown


@cache
def exercises() -> dict[str, Any]:
    """Returns each exercise's hint and cases, by the name of its function."""
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


def check_answer(function: Callable[..., Any]) -> None:
    """Tries a function on its exercise's cases, and prints a hint if it is wrong or raises.

    >>> from evil_lib.lessons import check_answer
    >>> def open_channels(sparsity):
    ...     return 1 - sparsity
    >>> check_answer(open_channels)
    Not yet: open_channels(0.5) gave 0.5.
    Hint: A convolution loses input channels as well as output channels.
    """
    if not callable(function):
        raise InputError("Give check_answer the function itself, with no brackets after its name.")
    if (name := getattr(function, "__name__", "")) not in exercises():
        raise unknown("exercise", name, exercises())
    print(_judge(function, name, **exercises()[name]))


def _judge(function: Callable[..., Any], name: str, hint: str, cases: list[dict[str, Any]]) -> str:
    for number, case in enumerate(cases):
        call = f"{name}({', '.join(map(repr, case['given']))})"
        given = [torch.tensor(each) if isinstance(each, list) else each for each in case["given"]]
        try:
            found = function(*given)
        except Exception as error:
            kinds = ", ".join("a tensor" if torch.is_tensor(each) else "a number" for each in given)
            return (
                f"Not yet: {call} raised {type(error).__name__}: {error}\nIt is given {kinds}. Hint: {hint}"
            )
        if found is None and number == 0:
            return f"{name} returns nothing yet. Write it, and run this cell again."
        if isinstance(found, tuple | list):
            return f"Not yet: {call} gave {found}. Return one value; any further question is for thought."
        if not _agree(found, case["answer"]):
            slips = (text for wrong, text in case.get("slips", {}).items() if _agree(found, wrong))
            return f"Not yet: {call} gave {found}.\nHint: {next(slips, hint)}"
    return f"{name} is right in all {len(cases)} cases."


def _agree(found: Any, answer: str | float) -> bool:
    if isinstance(answer, str):
        return isinstance(found, str) and found == answer
    try:
        return math.isclose(found, answer, rel_tol=1e-3, abs_tol=1e-6)
    except (TypeError, ValueError, RuntimeError):  # not one number
        return False
