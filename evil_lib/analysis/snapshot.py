"""The copy of a network on which analyses work."""

import copy
from collections.abc import Iterable
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from data_prep.support.errors import InputError
from evil_lib.networks.masked import Masked

Coordinates = Literal["kept", "all"]


class Snapshot(NamedTuple):
    model: nn.Module  # in evaluation mode, with zeros for pruned weights and no masks
    weights: list[nn.Parameter]
    masks: dict[nn.Parameter, Tensor]
    inputs: Tensor
    labels: Tensor

    def kept(self) -> list[Tensor]:
        """For each of `weights`, which entries take part. An unmasked tensor is wholly kept."""
        return [self.masks.get(weight, torch.ones_like(weight, dtype=torch.bool)) for weight in self.weights]


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def snapshot(model: nn.Module, inputs: Tensor, labels: Tensor) -> Snapshot:
    """A copy that computes the same function, but in which pruned weights have derivatives too."""
    if len(inputs) == 0 or labels.shape != inputs.shape[:1]:
        raise InputError(
            f"Expected one label an input, but got {len(inputs)} inputs and {len(labels)} labels."
        )
    if inputs.dtype == torch.uint8:
        raise InputError("Images must be floats, not bytes. For a split, pass its `inputs`.")
    dense, masks = copy.deepcopy(model).eval(), {}
    for wrapper in [module for module in dense.modules() if isinstance(module, Masked)]:
        for name, mask in wrapper.masks.items():
            weight = wrapper.module.get_parameter(name)
            weight.data *= mask
            if weight.requires_grad:
                masks[weight] = mask
        wrapper.set_masks({})
    weights = [weight for weight in dense.parameters() if weight.requires_grad]
    if not weights:
        raise InputError("The model has no trainable parameters to analyse.")
    device = weights[0].device
    dtype = weights[0].dtype if inputs.is_floating_point() else inputs.dtype
    return Snapshot(dense, weights, masks, inputs.to(device, dtype), labels.to(device))
