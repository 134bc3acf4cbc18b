"""A small map's convolution, taken as a matrix product, against PyTorch's own."""

import random

import pytest
import torch
from torch import nn

from evil_lib.networks.masked import Masked
from evil_lib.training import acceleration
from evil_lib.training.acceleration import Accelerator, SmallMapsAsProducts


def output_and_gradients(layer, maps):
    output = layer(maps)
    return output, *torch.autograd.grad(output.square().sum(), [maps, *layer.parameters()])


@pytest.mark.parametrize("seed", range(30))
def test_it_gives_the_convolutions_output_and_gradients(seed, monkeypatch):
    draw, calls = random.Random(seed), []
    monkeypatch.setattr(acceleration, "linear", lambda *each: calls.append(1) or nn.functional.linear(*each))
    kernel, stride, dilation = ((draw.randint(1, most), draw.randint(1, most)) for most in (3, 2, 2))
    padding = tuple(
        (size - 1) * gap // 2 + draw.randint(1, 2) for size, gap in zip(kernel, dilation, strict=True)
    )
    torch.manual_seed(seed)
    layer = nn.Conv2d(3, 5, kernel, stride, padding, dilation, bias=bool(seed % 2)).double()
    maps = torch.randn(2, 3, draw.randint(1, 4), draw.randint(1, 4), dtype=torch.double, requires_grad=True)
    with SmallMapsAsProducts():
        ours = output_and_gradients(layer, maps)
    assert calls == [1]
    torch.testing.assert_close(ours, output_and_gradients(layer, maps))


@pytest.mark.parametrize(("side", "options"), [(5, {}), (4, {"groups": 2}), (4, {"padding": "same"})])
def test_any_other_convolution_is_left_alone(side, options):
    layer, maps = nn.Conv2d(4, 4, 3, **options), torch.randn(2, 4, side, side)
    with SmallMapsAsProducts():
        ours = layer(maps)
    assert torch.equal(ours, layer(maps))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_output_lies_in_memory_as_the_convolutions_does(layout):
    layer, maps = nn.Conv2d(3, 5, 3, padding=1), torch.randn(2, 3, 4, 4).to(memory_format=layout)
    with SmallMapsAsProducts():
        ours = layer(maps)
    assert ours.stride() == layer(maps).stride()


class Scaled(nn.Conv2d):
    def forward(self, maps, scale=1):
        return super().forward(maps).view(len(maps), -1) * scale


@pytest.mark.parametrize(("channels", "products"), [(256, 0), (512, 1)])
def test_at_full_precision_only_a_large_layer_becomes_a_product(channels, products, monkeypatch):
    calls = []
    monkeypatch.setattr(acceleration, "linear", lambda *each: calls.append(1) or nn.functional.linear(*each))
    featurizer = Masked(Scaled(256, channels, 3, padding=1).double())
    maps = torch.randn(2, 256, 2, 2, dtype=torch.double)
    with featurizer.using(call=Accelerator(featurizer, maps.device, "float32", compiled=False).call):
        ours = featurizer(maps, scale=3)
    assert len(calls) == products
    torch.testing.assert_close(ours, featurizer(maps, scale=3))
