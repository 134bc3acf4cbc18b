"""Giving a name to a part or a network of one's own."""

import re
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import Field, fields, make_dataclass
from inspect import isfunction
from typing import Any, TypeVar

from data_prep.catalogue import OPTIONS
from data_prep.support.errors import InputError
from data_prep.support.options import option as option
from evil_lib.methods import BUILT_IN, KINDS, PARTS, parse_method, split_hyphens
from evil_lib.methods.fingerprint import fingerprint
from evil_lib.networks.catalogue import OWN_NETWORKS, is_built_in, is_timm
from evil_lib.training.options import MachineOptions, RunOptions
from evil_lib.training.parts import Objective, Part

Definition = TypeVar("Definition", bound=Callable[..., Any])
# The arguments of `train` and `compare`, and the keys of a stored config that are no options.
RESERVED = ("data", "dataset", "method", "methods", "seeds", "trials", "out", "cache", "baseline")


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
    pieces: dict[str, Any] = {name: PARTS[name] for name in parse_method(method) if name not in BUILT_IN}
    if network in OWN_NETWORKS:
        pieces[f"network {network}"] = OWN_NETWORKS[network]
    return {name: fingerprint(piece) for name, piece in pieces.items()}


def _add_part(name: str, part: type[Part]) -> None:
    meaning: list[str] = []
    with suppress(InputError):
        meaning = split_hyphens(name)
    if meaning and (meaning != [name] or name in BUILT_IN):
        raise InputError(f"{name} already means {'+'.join(meaning)}. Choose another name.")
    if getattr(part, "kind", None) not in KINDS:
        raise InputError(f"{part.__name__} must be a subclass of Objective or Sparsifier.")
    base = Objective if issubclass(part, Objective) else Part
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
