"""Lower precision, compilation and faster convolutions, for the featurizer's training passes alone.

The head, the losses and penalties, mask scores, evaluation and the analyses stay eager and in float32.
"""

import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import linear, unfold
from torch.overrides import TorchFunctionMode

from evil_lib.devices import has_bf16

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
