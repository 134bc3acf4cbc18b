"""Counted cost. It says what a sparse kernel could save, not what a masked dense one does."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from evil_lib.analysis.snapshot import independent_copy
from evil_lib.networks.masked import Masked


def count_flops(model: nn.Module, inputs: Tensor) -> dict[str, float]:
    """Returns the multiplications and additions of one image's pass, in convolutions and matrix products.

    `dense` counts every weight, as the hardware does. `kept` scales each masked layer by its density.

    >>> import torch
    >>> from torch import nn
    >>> from evil_lib.analysis import count_flops
    >>> from evil_lib.sparsity import Masked
    >>> net = Masked(nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2)))
    >>> net.set_masks({"1.weight": torch.tensor([[True, False], [False, False]])})
    >>> count_flops(net, torch.zeros(5, 3))
    {'dense': 20.0, 'kept': 14.0}
    """
    model, counter, saved = independent_copy(model), FlopCounterMode(display=False), 0.0

    def add(share: float, *_: Any) -> None:
        nonlocal saved
        saved += share * counter.get_total_flops()

    for wrapper in (module for module in model.modules() if isinstance(module, Masked)):
        for name, mask in wrapper.masks.items():
            place, _, weight = name.rpartition(".")
            if weight == "weight":
                layer, pruned = wrapper.module.get_submodule(place), 1 - mask.cpu().double().mean().item()
                # A layer costs the count after it, less the count before. A gate on its input comes earlier.
                layer.register_forward_pre_hook(partial(add, -pruned))
                layer.register_forward_hook(partial(add, pruned))
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), counter:  # fused attention is not counted
        model(inputs.to(next(model.parameters(), inputs).device))
    total = counter.get_total_flops()
    return {"dense": total / len(inputs), "kept": (total - saved) / len(inputs)}
