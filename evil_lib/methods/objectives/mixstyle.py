"""MixStyle (Zhou et al., 2021)."""

from contextlib import AbstractContextManager

import torch
from torch import Tensor

from data_prep.support.errors import InputError
from data_prep.support.options import Positive, Share, option
from evil_lib.devices import send
from evil_lib.networks.network import Network
from evil_lib.randomness import draw_beta
from evil_lib.training.parts import Objective

EPSILON = 1e-6


def mix_styles(maps: Tensor, own: Tensor, others: Tensor) -> Tensor:
    """Blend each channel's mean and spread with another sample's. `maps` is (n, channels, ...)."""
    variance, mean = torch.var_mean(maps.detach(), list(range(2, maps.ndim)), keepdim=True)
    spread, own = (variance + EPSILON).sqrt(), send(own, maps).view(-1, *[1] * (maps.ndim - 1))
    others = send(others, maps)
    return (maps - mean) / spread * spread[others].lerp(spread, own) + mean[others].lerp(mean, own)


class MixStyle(Objective):
    """Blends the channel statistics of random pairs of images, after the early stages."""

    mixstyle_chance: Share = option(0.5, "Probability that a stage mixes in a step")
    mixstyle_alpha: Positive = option(0.1, "Blends are drawn from Beta(α, α)", search=(0.03, 1))

    def prepare(self, network: Network) -> None:
        # A ResNet's first three. The last stage's statistics carry the class.
        shapes = list(network.stage_shapes().items())[:-1]
        self.stages = [name for name, shape in shapes if shape[1:].numel() > 1][-3:]
        if not self.stages:
            raise InputError("mixstyle needs a network with two or more stages of feature maps.")

    def around(self, network: Network) -> AbstractContextManager[None]:
        return network.at_stages(self.stages, self.perhaps_mix)

    def perhaps_mix(self, stage: str, maps: Tensor) -> Tensor:
        if torch.rand(()) >= self.mixstyle_chance:
            return maps
        return mix_styles(maps, draw_beta(self.mixstyle_alpha, len(maps)), torch.randperm(len(maps)))
