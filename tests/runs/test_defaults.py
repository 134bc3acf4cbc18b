"""Defaults that depend on the network."""

import pytest
import torch
from safetensors.torch import save_file

from evil_lib import InputError
from evil_lib.methods.sparsity.evil import swap_steps
from evil_lib.networks.backbones import A1_FIRST_NORM
from evil_lib.runs.defaults import configure


def default_rate(**options):
    return configure("photos", "evil", options)[0].run.lr


@pytest.mark.parametrize(
    ("network", "lr"),
    [("resnet18", 1e-3), ("ResNet18.a1_in1k", 1e-3), ("resnet18.tv_in1k", 1e-4), ("resnet50.a1_in1k", 1e-4)],
)
def test_the_weights_decide_the_learning_rate_and_not_their_name(network, lr):
    assert default_rate(network=network) == lr


def test_also_when_they_come_from_a_file(tmp_path):
    first, path = torch.randn(64, 3, 7, 7), tmp_path / "weights.safetensors"
    for norm, lr in ((A1_FIRST_NORM, 1e-3), (12.58, 1e-4)):
        save_file({"conv1.weight": first * norm / first.norm()}, path)
        assert default_rate(network="resnet18", weights=str(path)) == lr


def test_a_loop_of_links_is_no_file_of_weights(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    with pytest.raises(InputError, match="Cannot read the weights"):
        default_rate(weights=str(tmp_path / "loop"))


@pytest.mark.parametrize(
    ("method", "options", "swaps"),
    [
        ("evil", {}, [150]),
        ("evil-random-recall+sam", {"steps": 1000}, [300, 600, 900]),
        ("evil", {"steps": 5000}, list(range(1200, 5000, 300))),
        ("evil", {"swap_every": 0.25}, [75, 150, 225]),
        ("evil", {"swap_period": 100}, [100, 200]),
        ("evil", {"pretrained": False}, list(range(72, 300, 18))),
    ],
)
def test_a_pretrained_network_swaps_rarely_unless_told_otherwise(method, options, swaps):
    config = configure("photos", method, options)[0]
    assert list(swap_steps(next(iter(config.parts.values())), config.run.steps)) == swaps
