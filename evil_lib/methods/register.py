"""Giving a name to a part or a network of one's own."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import Field, fields, make_dataclass
from inspect import isfunction
from pathlib import Path
from typing import Any, TypeVar

from data_prep.catalogue import OPTIONS
from data_prep.support.errors import InputError
from data_prep.support.options import option as option
from evil_lib.methods import BUILT_IN, KINDS, PARTS, parse_method, split_hyphens
from evil_lib.methods.fingerprint import fingerprint, looks_outside, reached
from evil_lib.networks.catalogue import OWN_NETWORKS, is_built_in, is_timm
from evil_lib.training.options import MachineOptions, RunOptions
from evil_lib.training.parts import Objective, Part, Sparsifier

Definition = TypeVar("Definition", bound=Callable[..., Any])
# The arguments of `train` and `compare`, and the keys of a stored config that are no options.
RESERVED = ("data", "dataset", "method", "methods", "seeds", "trials", "out", "cache", "baseline")
WRITING = {"write", "writerow", "dump", "write_text", "write_bytes", "save", "save_file", "savetxt", "to_csv"}


def register(name: str) -> Callable[[Definition], Definition]:
    """Name a subclass of `Objective` or `Sparsifier`, or a function from an image's shape to a featurizer.

    Registering a name again replaces the definition, and runs of the old one are not reused.

    >>> from torch import nn
    >>> @register("tiny-mlp")
    ... def tiny_mlp(image_shape):
    ...     return nn.Sequential(nn.Flatten(), nn.Linear(image_shape.numel(), 32), nn.ReLU())
    """
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        raise InputError(f'A name has a-z, digits and hyphens, as in @register("my-loss"). Not: {name!r}')

    def add(definition: Definition) -> Definition:
        if isinstance(definition, type) and issubclass(definition, Part):
            _add_part(name, definition)
        elif not callable(definition) or (
            hasattr(definition, "state_dict") and not isinstance(definition, type)
        ):
            raise InputError(f"Register the class or the function that makes {name}, not an instance.")
        elif is_built_in(name) or is_timm(name):
            raise InputError(f"{name} is a network already. Choose another name.")
        else:
            OWN_NETWORKS[name] = definition
        return definition

    return add


def own_code(method: str, network: str) -> dict[str, str]:
    """A hash of each user-defined piece of a run, as it is now."""
    return {name: fingerprint(piece) for name, piece in _own_pieces(method, network).items()}


def own_files(config: Mapping[str, Any]) -> list[str] | None:
    """None if a run's user-defined code reads nothing. Otherwise, the files that it or its options name.

    It may read other files too, so such a run is never taken from the cache.
    """
    pieces = _own_pieces(config["method"], config["network"])
    options = [config[key] for name in pieces.keys() & PARTS for key in PARTS[name].options_class.names()]
    found = list(reached([*pieces.values(), options], {}))
    names = {os.fspath(each) for each in found if isinstance(each, str | Path)}
    files = sorted(name for name in names if not name.isidentifier() and os.path.isfile(name))  # noqa: PTH113
    if not files and not any(map(looks_outside, found)):
        return None
    return [] if names & WRITING else files  # a log that it writes is no input


def _own_pieces(method: str, network: str) -> dict[str, Any]:
    pieces: dict[str, Any] = {name: PARTS[name] for name in parse_method(method) if name not in BUILT_IN}
    if network in OWN_NETWORKS:
        pieces[f"network {network}"] = OWN_NETWORKS[network]
    return pieces


def _add_part(name: str, part: type[Part]) -> None:
    meaning: list[str] = []
    with suppress(InputError):
        meaning = split_hyphens(name)
    if meaning and (meaning != [name] or name in BUILT_IN):
        raise InputError(f"{name} already means {'+'.join(meaning)}. Choose another name.")
    if getattr(part, "kind", None) not in KINDS:
        raise InputError(f"{part.__name__} must be a subclass of Objective or Sparsifier.")
    base = next(each for each in (Objective, Sparsifier, Part) if issubclass(part, each))
    hooks = [key for key, value in (vars(Part) | vars(Objective)).items() if isfunction(value)]
    if all(getattr(part, hook) is getattr(base, hook) for hook in hooks if hasattr(base, hook)):
        raise InputError(
            f"{part.__name__} overrides no hook, so it would train as ERM. An objective usually defines "
            "loss(self, forward, step), and a sparsifier before_step(self, trainer)."
        )
    inherited = fields(part.options_class)  # of a built-in part, with their bounds
    members = {key: getattr(part, key, None) for key in dir(part)}
    declared = {
        key: copy(each) for key, each in members.items() if isinstance(each, Field) and each not in inherited
    }
    taken = set(RunOptions.names() + MachineOptions.names()).union(
        *(each.names() for each in OPTIONS.values())
    )
    for key, entry in declared.items():
        if key in taken or key in RESERVED:
            raise InputError(f"{key} is an option of every run or of the data. Give yours another name.")
        if type(entry.default) not in (bool, int, float, str):
            raise InputError(f"The default of {key} must be a number, text, True or False.")
    # A range to search in is of real numbers, whatever the default looks like.
    typed = [(key, float if "search" in e.metadata else type(e.default), e) for key, e in declared.items()]
    part.options_class = make_dataclass("Options", typed, bases=(part.options_class,), frozen=True)
    PARTS[name] = part
