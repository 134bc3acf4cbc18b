"""Reading a network's weights from a file: a state dict, or a checkpoint that has one inside.

If a checkpoint holds two different networks of the wanted kind, DomainBed's `featurizer` is taken. Any
other such file is refused.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from data_prep.support.errors import InputError

HOLDERS = ("model_dict", "model_state_dict", "model_state", "state_dict", "model", "net")
DOMAINBED = "featurizer."  # some of its algorithms keep a second copy, or an average, under other names


class _Blank:
    """Stands in for any class or function that a checkpoint names, and keeps nothing of what it is given."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _BlankDict:
    """torch lets a file put items only into the plain kinds of dict, so one stands in for the rest."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def read_weights(path: Path) -> dict[str, Tensor]:
    """Checkpoints hold their settings too, as objects. None of those is imported, built or called."""
    from timm.models import clean_state_dict, load_state_dict

    try:
        with torch.serialization.safe_globals(_stand_ins(path)):
            state = load_state_dict(str(path), weights_only=True)
        inner = next((state[key] for key in HOLDERS if isinstance(state.get(key), Mapping)), state)
        tensors = clean_state_dict({key: value for key, value in inner.items() if isinstance(value, Tensor)})
    except Exception as error:
        raise InputError(
            f"Cannot read weights from {path} ({type(error).__name__}). It must be a safetensors file, a "
            "PyTorch state dict, or a checkpoint that holds one. A whole pickled model is never opened."
        ) from error
    if not tensors:  # timm would download weights in their place
        raise InputError(f"{path} holds no tensors, at its top or under any of: {', '.join(HOLDERS)}.")
    return tensors


def _stand_ins(path: Path) -> list[Any]:
    with suppress(ValueError):  # safetensors, or torch's old format
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        return [(_BlankDict if name.lower().endswith("dict") else _Blank, name) for name in names]
    return []


def without_prefix(state: dict[str, Tensor], wanted: Collection[str], path: Path) -> dict[str, Tensor]:
    """The part of `state` that has the `wanted` names, after a prefix such as Lightning's `model.`."""
    counts: dict[str, int] = defaultdict(int)
    for key in state:
        for start in (0, *(at + 1 for at, symbol in enumerate(key) if symbol == ".")):
            counts[key[:start]] += key[start:] in wanted
    most = max(counts.values(), default=0)
    if counts[""] == most or most < len(wanted) / 2:  # timm renames some publishers' keys itself
        return state
    prefixes = [prefix for prefix, count in counts.items() if count == most]
    prefixes = [prefix for prefix in prefixes if prefix.startswith(DOMAINBED)] or prefixes
    first, *others = (
        {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
        for prefix in prefixes
    )
    for prefix, other in zip(prefixes[1:], others, strict=True):
        if not all(key in other and torch.equal(first[key], other[key]) for key in first.keys() & wanted):
            raise InputError(
                f"{path} holds two such networks, under {prefixes[0]!r} and {prefix!r}. "
                "Save the state dict of the one that you want, and name that file."
            )
    return first
