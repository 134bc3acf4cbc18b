"""SFP with its pieces switched off. If a piece matters, its control should do worse."""

from typing import ClassVar

import torch
from torch import Tensor

from data_prep.support.options import Options
from evil_lib.methods.sparsity.sfp import SFP, ChannelOptions, PenaltyOptions
from evil_lib.networks.gates import add_gates
from evil_lib.networks.network import Network
from evil_lib.training.parts import ForwardOutput, Sparsifier


class AllSamples(SFP):
    """Control: SFP with the penalty on every sample."""

    options_class: ClassVar[type[Options]] = PenaltyOptions

    def flag(self, losses: Tensor) -> Tensor:
        return torch.ones_like(losses, dtype=torch.bool)

    def commit(self, forward: ForwardOutput) -> None:
        pass


class NoPenalty(AllSamples):
    """Control: SFP's gates, pruning and fine-tuning, with no penalty."""

    options_class = ChannelOptions

    def loss(self, forward: ForwardOutput, step: Tensor) -> float:
        return 0.0


class Gated(Sparsifier):
    """Control: SFP's gated network, with no penalty and no pruning."""

    static = True

    def prepare(self, network: Network) -> None:
        add_gates(network)
