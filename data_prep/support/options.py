"""Frozen, validated options.

Values arrive typed from Python and as text from the command line and papermill. Both become the
annotated type here, so that equal settings compare, hash and store equal.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from itertools import islice
from numbers import Real
from typing import Annotated, Any, Literal, NewType, Self, get_args, get_origin, get_type_hints

from data_prep.support.errors import InputError, unknown


@dataclass(frozen=True)
class Bounds:
    """The values that a number may take, as a test and in words."""

    words: str
    admit: Callable[[float], bool]


Count = Annotated[int, Bounds("at least 1", lambda value: value >= 1)]
TwoOrMore = Annotated[int, Bounds("at least 2", lambda value: value >= 2)]
ImageSize = Annotated[int, Bounds("from 16 to 1024", lambda value: 16 <= value <= 1024)]
ImageCount = Annotated[int, Bounds("from 1 to 1,000,000,000", lambda value: 1 <= value <= 10**9)]
DomainCount = Annotated[int, Bounds("from 2 to 1,000", lambda value: 2 <= value <= 1000)]
Seed = Annotated[int, Bounds("from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32)]
Weight = Annotated[float, Bounds("at least 0", lambda value: value >= 0)]
Positive = Annotated[float, Bounds("above 0", lambda value: value > 0)]
Period = Annotated[
    float, Bounds("a share of the run, above 0 and at most 0.5", lambda value: 0 < value <= 0.5)
]
Share = Annotated[float, Bounds("from 0 to 1", lambda value: 0 <= value <= 1)]
ShareBelowOne = Annotated[float, Bounds("at least 0 and below 1", lambda value: 0 <= value < 1)]
Name = NewType("Name", str)  # text that may be given as a whole number, such as the domain 2019
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
MOST_ITEMS = 10_000  # of a value that is a list


def option(default: Any, meaning: str = "", search: tuple[float, float] | None = None) -> Any:
    """Declares an option: its default, a line that describes it, and the range that a search draws from.

    A search draws it log-uniformly.

    >>> import evil_lib
    >>> evil_lib.option(2.0, "How much easy samples are discounted", search=(0.5, 5)).default
    2.0
    """
    if search is not None and not (len(search) == 2 and 0 < search[0] <= search[1]):
        raise InputError(f"search must be a lowest and a highest value, both above 0, but got {search}.")
    return field(default=default, metadata={"meaning": meaning} | ({"search": search} if search else {}))


@dataclass(frozen=True)
class Options:
    """Base of every set of options: converts each field to its annotation, or says why it cannot."""

    def __post_init__(self) -> None:
        own_class: type = type(self)
        for name, annotation in _annotations(own_class).items():
            object.__setattr__(self, name, convert(name, getattr(self, name), annotation))

    @classmethod
    def names(cls) -> list[str]:
        return [entry.name for entry in fields(cls)]

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Build from those of `values` that belong to this class."""
        return cls(**{name: values[name] for name in cls.names() if name in values})


def refuse_unknown(given: Iterable[str], known: Iterable[str], kind: str = "option") -> None:
    names = set(known)
    for name in given:
        if name not in names:
            raise unknown(kind, name, names)


def convert(name: str, value: Any, annotation: Any) -> Any:
    """Returns `value` as the annotated type, or raises an `InputError` that names the option."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:  # its class checks it
        return value
    if type(None) in arguments:
        return None if value is None else convert(name, value, arguments[0])
    if origin is Annotated:
        number, bounds = convert(name, value, arguments[0]), arguments[1]
        if not bounds.admit(number):
            raise InputError(f"{name} must be {bounds.words}, but got {number}.")
        return number
    if origin is Literal:
        if str(value).lower() not in arguments:
            raise unknown(name, value, arguments)
        return str(value).lower()
    if origin is tuple:
        return tuple(convert(name, item, arguments[0]) for item in _items(name, value))
    if annotation is bool:
        if str(value).lower() not in TRUTH:
            raise InputError(f"{name} must be true or false, but got {value!r}.")
        return TRUTH[str(value).lower()]
    if annotation is Name:
        return convert(name, str(value) if type(value) is int else value, str)
    if annotation is str:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, str) or "\0" in value:  # which no path or command can hold
            raise InputError(f"{name} must be text, but got {value!r}.")
        return value
    return _number(name, value, whole=annotation is int)


def _items(name: str, value: Any) -> list[Any]:
    if isinstance(value, str):
        value = [item.strip(" '\"") for item in value.strip("()[] ").split(",") if item.strip()]
    items = list(islice(value, MOST_ITEMS + 1)) if isinstance(value, Iterable) else [value]
    if len(items) > MOST_ITEMS:
        raise InputError(f"{name} may list at most {MOST_ITEMS:,} values, but got more.")
    return items


def _number(name: str, value: Any, whole: bool) -> float:
    wanted = "a whole number" if whole else "a finite number"
    problem = InputError(f"{name} must be {wanted}, but got {value!r}.")
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise problem
    try:
        number = float(value)
    except (ValueError, OverflowError):
        raise problem from None
    if not math.isfinite(number) or (whole and not number.is_integer()):
        raise problem
    return int(number) if whole else number


@cache
def _annotations(options: type) -> dict[str, Any]:
    hints = get_type_hints(options, include_extras=True)
    return {entry.name: hints[entry.name] for entry in fields(options)}
