"""What the optimiser remembers of a weight that comes back."""

from collections.abc import Mapping

import torch
from torch import Tensor

from evil_lib.networks.masked import Masked


def settle_moments(
    optimizer: torch.optim.Optimizer, featurizer: Masked, before: Mapping[str, Tensor]
) -> None:
    """After a swap from the masks `before`: give recalled weights no momentum and a typical step size.

    Adam's second moment decays while a weight is pruned, but its bias correction counts steps for the whole
    tensor, so a recalled weight would leap by several learning rates a step. It takes the mean second
    moment of the weights that its layer had kept.

    >>> from torch import nn
    >>> net = Masked(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)))
    >>> net.set_masks({"1.weight": torch.tensor([[True, False]])})
    >>> optimizer = torch.optim.Adam(net.parameters())
    >>> net(torch.ones(1, 2)).backward()
    >>> _, before = optimizer.step(), net.masks
    >>> net.set_masks({"1.weight": torch.tensor([[True, True]])})
    >>> settle_moments(optimizer, net, before)
    >>> kept, recalled = optimizer.state[net.module[1].weight]["exp_avg_sq"][0]
    >>> bool(recalled == kept)
    True
    """
    for name, mask in featurizer.masks.items():
        recalled = mask & ~before[name]
        state = optimizer.state.get(featurizer.module.get_parameter(name), {})
        for key in ("exp_avg", "momentum_buffer"):
            if state.get(key) is not None:
                state[key][recalled] = 0
        if "exp_avg_sq" in state and before[name].any():
            state["exp_avg_sq"][recalled] = state["exp_avg_sq"][before[name]].mean()
