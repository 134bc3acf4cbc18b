"""Lower precision and compilation, for the featurizer's training passes alone.

The head, the losses and penalties, mask scores, evaluation and the analyses stay eager and in float32.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call


class Accelerator:
    def __init__(self, device: torch.device, precision: str, compiled: bool) -> None:
        self.device, self.bf16 = device, precision == "bf16"
        # On a GPU this mode records CUDA graphs, which spare a small network its launch overhead.
        mode = "reduce-overhead" if device.type == "cuda" else None
        self.compiled: Callable[..., Tensor] | None = (
            torch.compile(_call, mode=mode, dynamic=False) if compiled else None
        )
        self.call = self.run if self.bf16 or compiled else None  # for `Masked.using`

    def run(self, module: nn.Module, weights: Mapping[str, Tensor], *inputs: Any) -> Tensor:
        call: Callable[..., Tensor] = _call
        # A compiled graph does not notice hooks that come and go.
        if self.compiled and not any(layer._forward_hooks for layer in module.modules()):
            torch.compiler.cudagraph_mark_step_begin()
            call = self.compiled
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return call(module, dict(weights), *inputs).float()


def _call(module: nn.Module, weights: dict[str, Tensor], *inputs: Any) -> Tensor:
    return functional_call(module, weights, inputs, tie_weights=False)
