"""SFP's channel gates: squeeze and excitation (Hu et al., 2018) with a switch for each channel."""

from typing import Any

import torch
from torch import Tensor, nn

from data_prep.support.errors import InputError
from evil_lib.networks.links import Link, chain_links, input_channels, traced_links
from evil_lib.networks.network import Network


class Gate(nn.Module):
    """Scales each channel by a score from 0 to `gain` that it computes from the sample's channel means."""

    kept: Tensor
    picked: Tensor | None

    def __init__(self, channels: int, link: Link, gain: float = 1.0, channel_axis: int = 1) -> None:
        super().__init__()
        self.link, self.gain, self.channel_axis = link, gain, channel_axis
        self.active = channels  # how many of the highest-scored channels a sample may use
        hidden = channels if channels < 80 else channels // 2
        self.score = nn.Sequential(
            nn.Linear(channels, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid()
        )
        # Every score starts near one half, as in the authors' network.
        for name, parameter in self.score.named_parameters():
            nn.init.normal_(parameter, std=0.01) if name.endswith("weight") else nn.init.zeros_(parameter)
        self.register_buffer("kept", torch.ones(channels, dtype=torch.bool))
        self.register_buffer("picked", None)  # set by `export` where closed channels must still be computed

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps.movedim(self.channel_axis, 1)
        if self.picked is not None:
            maps = maps[:, self.picked]
        # A pruned channel is hidden from the scorer too, so that it could really be removed.
        scores = self.gain * self.score(maps.mean((2, 3)) * self.kept) * self.kept
        if self.active < len(self.kept):
            scores = scores * torch.zeros_like(scores).scatter_(1, scores.topk(self.active).indices, 1.0)
        return (maps * scores[:, :, None, None]).movedim(1, self.channel_axis)


def gates_of(network: nn.Module) -> list[Gate]:
    return [module for module in network.modules() if isinstance(module, Gate)]


def add_gates(network: Network) -> None:
    """After every convolution of our own chains, and at every link of any other network."""
    module = network.featurizer.module
    if gates_of(module):
        return
    for link in chain_links(module):
        block: Any = module.get_submodule(link.makers[0].removesuffix(".conv"))
        block.gate = Gate(block.conv.out_channels, link)
    for link in [] if gates_of(module) else traced_links(module, network.image_shape):
        user = module.get_submodule(str(link.user))
        # Twice one half, so that a pretrained network starts as it was.
        user.gate = Gate(input_channels(user), link, 2.0, -1 if isinstance(user, nn.Linear) else 1)
        user.register_forward_pre_hook(_gate_input)
    if not gates_of(module):
        raise InputError(
            "SFP gates the channels that one convolution hands to the next, and this network has none. "
            "Choose a convolutional network, or evil."
        )


def _gate_input(layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return layer.gate(inputs[0]), *inputs[1:]


def channel_density(network: nn.Module) -> float:
    """The measured share of gated channels that a sample uses; 1 for a network without gates."""
    gates = gates_of(network)
    used = sum(min(gate.active, int(gate.kept.sum())) for gate in gates)
    return used / sum(len(gate.kept) for gate in gates) if gates else 1.0
