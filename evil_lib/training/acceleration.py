"""Faster ways to take the same step. A first reading of the loop can skip them.

`Accelerator` brings lower precision, compilation and faster convolutions to the featurizer's training passes
alone. The head, the losses and penalties, mask scores, evaluation and the analyses stay eager and in float32.

`Graph` records the whole step once, and replays it without Python. On a GPU the recording is a CUDA graph. On
a CPU, `Tape` imitates one, so that `check` and the tests can tell whether a part survives being replayed.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tag, Tensor, nn
from torch.func import functional_call
from torch.nn.functional import linear, unfold
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from evil_lib.devices import has_bf16
from evil_lib.networks.masked import Masks
from evil_lib.networks.network import Network
from evil_lib.training.parts import Part, is_static

if TYPE_CHECKING:
    from evil_lib.training.loop import Trainer

WARM_UPS = 2  # eager steps before a recording: one makes the optimiser's state, and the next is examined
SMALL_MAP = 16  # positions
MANY_WEIGHTS = 2**20  # in float32, a layer with fewer gains nothing as a product


class Accelerator:
    """Its `call` runs a featurizer in the faster way that the options ask for, or else is None."""

    def __init__(
        self, network: nn.Module, device: torch.device, precision: str, compiled: bool, recorded: bool = False
    ) -> None:
        self.device, self.bf16 = device, precision == "bf16" and has_bf16(device)
        if precision == "bf16" and not self.bf16:
            warnings.warn(
                f"This {device.type} device has no bfloat16 instructions, so the run trains in float32, "
                "which is faster here.",
                stacklevel=1,
            )
        # On a GPU this mode records CUDA graphs, which spare a small network its launch overhead.
        # They cannot lie within the graph of a whole step.
        mode = "reduce-overhead" if device.type == "cuda" and not recorded else None
        self.compiled: Callable[..., Tensor] | None = (
            torch.compile(_call, mode=mode, dynamic=False) if compiled else None
        )
        large = any(weight.ndim == 4 and weight.numel() >= MANY_WEIGHTS for weight in network.parameters())
        self.products = device.type == "cpu" and not compiled and (self.bf16 or large)
        self.call = self.run if self.bf16 or compiled or self.products else None  # for `Masked.using`

    def run(self, module: nn.Module, weights: Mapping[str, Tensor], /, *inputs: Any, **named: Any) -> Tensor:
        call: Callable[..., Tensor] = _call
        # A compiled graph does not notice hooks that come and go.
        if self.compiled and not any(layer._forward_hooks for layer in module.modules()):
            torch.compiler.cudagraph_mark_step_begin()
            call = self.compiled
        products = SmallMapsAsProducts(0 if self.bf16 else MANY_WEIGHTS) if self.products else nullcontext()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16), products:
            features = call(module, dict(weights), *inputs, **named)
        return features.float() if self.bf16 else features


class SmallMapsAsProducts(TorchFunctionMode):
    """On a CPU, the convolution of a small map spends most of its time rearranging the weights.
    A matrix product with the map's patches gives the same sums, and reads the weights as they lie."""

    def __init__(self, least_weights: int = 0) -> None:
        super().__init__()
        self.least_weights = least_weights

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and len(args) == 7:  # as `nn.Conv2d` calls it
            maps, weight, bias, stride, padding, dilation, groups = args
            plain = groups == 1 and maps.ndim == 4 and all(isinstance(each, tuple) for each in args[3:6])
            if plain and maps.shape[2:].numel() <= SMALL_MAP and weight.numel() >= self.least_weights:
                patches = unfold(maps, weight.shape[2:], dilation, padding, stride).mT
                rows = (maps.shape[2] + 2 * padding[0] - dilation[0] * (weight.shape[2] - 1) - 1) // stride[0]
                output = linear(patches, weight.flatten(1), bias).mT.unflatten(2, (rows + 1, -1))
                return output.contiguous() if maps.is_contiguous() else output  # a `view` of it may follow
        return func(*args, **kwargs or {})


def _call(module: nn.Module, weights: dict[str, Tensor], /, *inputs: Any, **named: Any) -> Tensor:
    return functional_call(module, weights, inputs, named, tie_weights=False)


class Graph:
    """Takes a trainer's step, and records it again whenever its shape changes.

    A step that cannot be recorded is taken eagerly, with a warning that says why. It keeps no reference
    to the trainer, so a finished run's memory is freed at once.
    """

    def __init__(self, network: Network, parts: Sequence[Part], device: torch.device) -> None:
        self.featurizer, self.device = network.featurizer, device
        self.modules = [module for owner in (network, *parts) for module in owner.modules()]
        self.masks: Masks = {}  # the recording's own copies, because `set_masks` brings new tensors
        self.replay: Callable[[], object] | None = None
        self.last_shape: object = None
        self.age = self.recordings = 0
        # cuBLAS keeps its workspace by stream, so graphs that run at once must be recorded on their own.
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.obstacle = ""  # why the step is taken eagerly after all
        if names := [type(part).__name__ for part in parts if not is_static(type(part))]:
            self.give_up(f"{names[0]} does not declare itself static")

    def take_step(self, trainer: "Trainer") -> None:
        if self.obstacle:
            return trainer.take_step()
        masks = self.featurizer.masks
        if (shape := (self.shape(trainer), list(masks))) != self.last_shape:
            self.last_shape, self.age, self.replay = shape, 0, None
        self.age += 1
        if self.replay:
            if masks:
                torch._foreach_copy_(list(self.masks.values()), list(masks.values()))
            self.replay()
        elif self.age <= WARM_UPS:
            self.warm_up(trainer, Obstacles() if self.age == WARM_UPS else None)
        else:
            self.record(trainer, masks)

    def shape(self, trainer: "Trainer") -> list[Any]:
        """Returns what a recording takes for granted. It runs every step, hence the private `_buffers`."""
        buffers = [buffer for module in self.modules for buffer in module._buffers.values()]
        tensors = [tensor for tensor in (*trainer.moved(), *buffers) if tensor is not None]
        return [trainer.warming_up(), *(tensor.data_ptr() for tensor in tensors)]

    def warm_up(self, trainer: "Trainer", obstacles: "Obstacles | None") -> None:
        before = self.shape(trainer), self.featurizer.mask_buffers
        with self.own_stream(), watched_by(obstacles) if obstacles else nullcontext():
            trainer.take_step()
        if (self.shape(trainer), self.featurizer.mask_buffers) != before:
            self.give_up("it replaces a buffer or a mask, where it must write in place with copy_")
        elif obstacles and obstacles.found:
            self.give_up(obstacles.found[0])

    def record(self, trainer: "Trainer", masks: Masks) -> None:
        self.masks = {name: mask.clone() for name, mask in masks.items()}
        self.featurizer.set_masks(self.masks)
        trainer.seeding = False
        try:
            self.replay = self.capture(trainer) if self.stream else Tape.of(trainer.take_step).replay
        finally:
            trainer.seeding = True
            self.featurizer.set_masks(masks)
        self.recordings += 1

    def capture(self, trainer: "Trainer") -> Callable[[], object]:
        graph = torch.cuda.CUDAGraph()
        # Other threads may go on using the GPU, such as a notebook's.
        capturing = torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local")
        with self.own_stream(), trainer.optimizers.capturable(), capturing:
            trainer.take_step()
        graph.replay()  # capturing runs nothing
        return graph.replay

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        if not self.stream:
            yield
            return
        usual = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(usual)
        with torch.cuda.stream(self.stream):
            yield
        usual.wait_stream(self.stream)

    def give_up(self, reason: str) -> None:
        self.obstacle = reason
        warnings.warn(f"The step runs eagerly despite graph=true: {reason}.", stacklevel=2)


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

    >>> import torch
    >>> from evil_lib.training.acceleration import Tape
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
        """Does the work once, and returns its recording."""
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
