"""Two short chains of convolutions, for small images."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evil_lib.networks.network import Block, ChannelsLast


def small_cnn(image_shape: Sequence[int], width: int) -> nn.Module:
    """Three convolutions, flattened. A global mean would hide where the ink is, and favour colour."""

    def block(inputs: int, outputs: int, kernel: int, stride: int, *pool: nn.Module) -> Block:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        return Block(conv, *pool, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    blocks = [
        block(image_shape[0], width, 5, 2),
        block(width, 2 * width, 3, 1, nn.MaxPool2d(2)),
        block(2 * width, 4 * width, 3, 1),
    ]
    return _chain(blocks)


def domainbed_cnn(image_shape: Sequence[int], width: int) -> nn.Module:
    """DomainBed's MNIST network, at its own size when `width` is 16."""
    sizes = [image_shape[0], 4 * width, 8 * width, 8 * width, 8 * width]
    blocks = [
        Block(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.ReLU(True), nn.GroupNorm(8, outputs))
        for inputs, outputs, stride in zip(sizes, sizes[1:], (1, 2, 1, 1), strict=False)
    ]
    return _chain(blocks, nn.AdaptiveAvgPool2d(1))


def _chain(blocks: Sequence[Block], *pool: nn.Module) -> nn.Module:
    stages: OrderedDict[str, nn.Module] = OrderedDict(layout=ChannelsLast())
    stages.update({f"block{number}": block for number, block in enumerate(blocks, start=1)})
    stages["flatten"] = nn.Sequential(*pool, _Flatten())
    return nn.Sequential(stages)


class _Flatten(nn.Flatten):
    """Hands its gradient back channels-last. On mixed layouts, the ReLU before it takes a tenth of a step."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.requires_grad and not torch.compiler.is_compiling():
            maps.register_hook(_channels_last)
        return maps.flatten(1)


def _channels_last(gradient: Tensor) -> Tensor:
    # Not by `memory_format`, which the vectorised transforms lack.
    return gradient.movedim(1, -1).contiguous().movedim(-1, 1)
