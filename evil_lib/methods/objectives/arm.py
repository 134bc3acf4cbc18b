"""Adaptive risk minimisation (Zhang et al., 2021), in its contextual form."""

from typing import Any

import torch
from torch import Tensor, nn

from data_prep.support.errors import InputError
from data_prep.support.options import option
from evil_lib.networks.network import Network, support_means
from evil_lib.training.options import Width
from evil_lib.training.parts import Objective


class Context(nn.Sequential):
    """One map that sums up a support of images."""

    def __init__(self, channels: int, width: int, support: int) -> None:
        layers: list[nn.Module] = []
        for inputs in (channels, width):
            layers += [nn.Conv2d(inputs, width, 5, padding=2), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        super().__init__(*layers, nn.Conv2d(width, 1, 5, padding=2))
        self.support = support

    def forward(self, images: Tensor) -> Tensor:
        return support_means(super().forward(images), self.support)


def _add_context(conv: Any, inputs: tuple[Tensor, ...]) -> Tensor:
    images = inputs[0]
    return torch.cat([images, conv.context(images)], 1).contiguous(memory_format=torch.channels_last)


class ARM(Objective):
    """Adds a learned summary of the batch as an input channel. It predicts in batches from one domain."""

    arm_width: Width = option(16, "Channels of the context network; DomainBed's has 64")

    def prepare(self, network: Network) -> None:
        channels = network.image_shape[0]
        conv: Any = next(
            (layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)), None
        )
        if not isinstance(conv, nn.Conv2d) or conv.weight.shape[1] != channels:
            raise InputError(
                "arm adds an input channel, so the network must begin with a convolution of the image."
            )
        # In place, so that the other channels start as they do for every method.
        conv.weight.data = torch.cat([conv.weight.data, conv.weight.data.mean(1, keepdim=True)], 1)
        conv.in_channels += 1
        network.support = self.run.batch_size
        conv.context = Context(channels, self.arm_width, network.support)
        conv.register_forward_pre_hook(_add_context)
