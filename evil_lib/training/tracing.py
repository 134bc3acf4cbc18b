"""Watching a step's tensor operations: for what no graph can hold, and to replay them on a CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def _tensors(values: Any) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


@contextmanager
def watched_by(mode: TorchDispatchMode) -> Iterator[None]:
    """Compiled code would hide its operations, so in here it runs as it was written."""
    with torch.compiler.set_stance("force_eager"), mode:
        yield


class Obstacles(TorchDispatchMode):
    """Lists what would make a recording fail, or freeze a value without a word."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = operation(*args, **kwargs or {})
        name, tags = operation.overloadpacket.__name__, operation.tags
        named = dict(zip((each.name for each in operation._schema.arguments), args, strict=False))
        by_position = name == "index" and all(rows.dtype != torch.bool for rows in _tensors(args[1]))
        without_dropout = "attention" in name and not (named | (kwargs or {})).get("dropout_p")
        # A kernel takes a CPU's single number as a constant.
        devices = {each.device for each in _tensors((args, kwargs, output)) if each.ndim or "copy" in name}
        obstacles = {
            "it reads a tensor's value in Python": Tag.data_dependent_output in tags,
            "a shape in it depends on the data": Tag.dynamic_output_shape in tags and not by_position,
            "it draws random numbers": Tag.nondeterministic_seeded in tags and not without_dropout,
            "it makes a tensor from Python's values": name == "lift_fresh",
            "it uses a tensor on the CPU": len(devices) > 1,
        }
        self.found += [f"{obstacle} ({name})" for obstacle, met in obstacles.items() if met]
        return output


class Tape(TorchDispatchMode):
    """What a CUDA graph does, on a CPU: the same operations on the same memory, and no Python between.

    >>> total, amounts = torch.zeros(()), [1]
    >>> tape = Tape.of(lambda: total.add_(amounts[0]))
    >>> amounts[0] = 100
    >>> tape.replay()
    >>> total
    tensor(2.)
    """

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[tuple[Any, Any, Any, list[Tensor]]] = []

    @classmethod
    def of(cls, work: Callable[[], object]) -> Self:
        """Does the work once, too."""
        with watched_by(tape := cls()):
            work()
        return tape

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = operation(*args, **kwargs or {})
        # A view only names memory that is there already.
        if operation.namespace == "aten" and not operation.is_view and Tag.inplace_view not in operation.tags:
            held = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, _tensors(output)))
            self.operations.append((operation, *held))
        return output

    @torch.no_grad()
    def replay(self) -> None:
        for operation, args, kwargs, recorded in self.operations:
            for place, value in zip(recorded, _tensors(operation(*args, **kwargs)), strict=True):
                if place.data_ptr() != value.data_ptr():
                    place.copy_(value)
