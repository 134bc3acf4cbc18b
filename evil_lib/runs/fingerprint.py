"""A hash of what a user's definition does: its code, and the functions and values that it refers to.

A notebook cell has no source file, and its classes may call helpers from other cells. So this reads the
live objects. It stops at installed packages, whose names stand for them.
"""

import dis
import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import Field, fields, is_dataclass
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from evil_lib.methods import BUILT_IN, PARTS, parse_method
from evil_lib.networks.catalogue import OWN_NETWORKS
from evil_lib.runs.migration import as_released, released_module

OURS = ("evil_lib", "data_prep")
Atom = str | bytes | int | float | complex | range | Path | None
# Packages that only compute, apart from those of their functions whose names say that they read.
COMPUTING = {*OURS, "torch", "torchvision", "timm", "numpy", "scipy", "builtins", "math", "abc", "copy"}
COMPUTING |= {"collections", "contextlib", "dataclasses", "enum", "functools", "itertools", "types", "typing"}
READING = re.compile(
    r"(\w*_)?(open|load(?!_state_dict)|(im|mm)?read(?!out|y)|from_?(file|pretrained|regex)|genfromtxt|memmap|decode_)\w*"
    r"|datasets|io|ImageFolder|DatasetFolder|environ|getenv|exec|__import__"
)
BOOKKEEPING = {"__module__", "__doc__", "__dict__", "__weakref__"}
BOOKKEEPING |= {"__firstlineno__", "__slotnames__", "_abc_impl"}
WRITING = {"write", "writerow", "dump", "write_text", "write_bytes", "save", "save_file", "savetxt", "to_csv"}


def own_code(method: str, network: str) -> dict[str, str]:
    """Returns a hash of each user-defined piece of a run, as it is now."""
    return {name: fingerprint(piece) for name, piece in _own_pieces(method, network).items()}


def own_files(config: Mapping[str, Any]) -> list[str] | None:
    """Returns the files that a run's user-defined code or its options name, or None if it reads nothing.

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


def fingerprint(definition: Any) -> str:
    digest = hashlib.sha256()
    for token in _tokens(definition, {}):
        digest.update(token if isinstance(token, bytes) else ascii(token).encode())
    return digest.hexdigest()


def reached(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """Yields everything that the hash of `value` covers."""
    if id(value) not in seen:
        seen[id(value)] = value
        yield value
        if not isinstance(value, Atom | np.ndarray):
            for piece in _pieces(value):
                yield from reached(piece, seen)


def looks_outside(value: Any) -> bool:
    """Returns whether code that refers to `value` may depend on what no hash covers, such as a file."""
    if isinstance(value, Path | str):
        return isinstance(value, Path) or bool(READING.fullmatch(value))
    if isinstance(value, CodeType):  # a module that is imported within a function is not followed
        imported = (step.argval for step in dis.get_instructions(value) if step.opname == "IMPORT_NAME")
        return any(name.partition(".")[0] not in COMPUTING for name in imported)
    if isinstance(value, ModuleType | FunctionType | BuiltinFunctionType | type):
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or "builtins"
        return _is_installed(module) and module.partition(".")[0] not in COMPUTING
    return False


def _tokens(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, Atom):
        yield repr(value)
    elif id(value) in seen:
        yield "again", seen[id(value)][0]
    else:
        if not isinstance(value, tuple | frozenset):  # equal constants are shared, or not, by chance
            seen[id(value)] = len(seen), value  # holding it keeps its id from being used again
        pieces = _pieces(value)
        yield type(value).__name__, len(pieces)
        for piece in pieces:
            yield from _tokens(piece, seen)


def _pieces(value: Any) -> list[Any]:
    """Returns what `value` consists of, as far as that decides what it does."""
    if isinstance(value, torch.Tensor):
        flat = value.detach().cpu().contiguous().flatten().view(torch.uint8)
        return [str(value.dtype), tuple(value.shape), hashlib.sha256(flat.numpy().data).digest()]
    if isinstance(value, np.ndarray):
        return [value.tolist()]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_varnames, value.co_consts]
    if isinstance(value, FunctionType):
        return _function_pieces(as_released(value))
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type):
        return _class_pieces(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, Field):
        return [value.default]
    if isinstance(value, property):
        return [value.fget]
    with suppress(Exception):  # what pickling would keep of it
        kept = value.__reduce_ex__(2)
        state = kept if isinstance(kept, str) else kept[1:3]
        return [type(value), state, getattr(value, "__wrapped__", None)]
    return [re.sub("0x[0-9a-f]+", "", repr(value))]


def _function_pieces(function: Any) -> list[Any]:
    if _is_installed(function.__globals__.get("__name__", "")):  # perhaps a decorator around the user's
        return [released_module(function), function.__qualname__, getattr(function, "__wrapped__", None)]
    codes = list(_with_inner(function.__code__))
    names = sorted({name for code in codes for name in code.co_names})
    # Only these are globals: `forward.losses` has nothing to do with a notebook's variable `losses`.
    steps = (step for code in codes for step in dis.get_instructions(code))
    loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    used = [function.__globals__[name] for name in sorted(loaded & function.__globals__.keys())]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            used.append(cell.cell_contents)
    followed = set()
    for each in used:  # which grows, so that `package.module.function` is reached
        if isinstance(each, ModuleType) and each not in followed and not _is_installed(each.__name__):
            followed.add(each)
            used += [vars(each)[name] for name in names if name in vars(each)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, used]


def _class_pieces(kind: type) -> list[Any]:
    if is_dataclass(kind) and hasattr(kind, "pick"):  # options: a run's config holds their values
        return [entry.name for entry in fields(kind)]
    if _is_installed(kind.__module__):
        return [released_module(kind), kind.__qualname__]
    return [kind.__bases__, {key: item for key, item in vars(kind).items() if key not in BOOKKEEPING}]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    """Yields the code, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _is_installed(module: str) -> bool:
    if module.partition(".")[0] in (*OURS, *sys.stdlib_module_names):
        return True
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    in_packages = "site-packages" in file.parts or file.is_relative_to(sysconfig.get_path("purelib"))
    return module != "__main__" and in_packages
