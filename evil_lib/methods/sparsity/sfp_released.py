"""SFP as its authors' code runs it: each sample's top channels, and a penalty on the gates.

A sample uses only its top channels after training too. The code's own forms of IRM, REx and DRO are not
part of this variant, and its clipping and L2 term are the options `clip` and `weight_decay`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from data_prep.support.options import Share, ShareBelowOne, Weight, option
from evil_lib.methods.sparsity.sfp_controls import Gated
from evil_lib.networks.gates import gates_of
from evil_lib.networks.network import Network
from evil_lib.training.parts import ForwardOutput


class ReleasedAllSamples(Gated):
    """Control: sfp-released with the penalty on every sample, which that code calls MOD."""

    gate_weight: Weight = option(
        0.05, "Weight of the penalty on the gates; the code's is 5", search=(0.01, 5)
    )
    silenced: ShareBelowOne = option(0.3, "Share of each layer's channels that is off for a sample")

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        for gate in gates_of(network):
            gate.active = max(1, int(round((1 - self.silenced) * len(gate.kept), 6)))

    @contextmanager
    def around(self, network: Network) -> Iterator[None]:
        self.scores: dict[nn.Module, Tensor] = {}

        def note(scorer: nn.Module, _: object, scores: Tensor) -> None:
            self.scores.setdefault(scorer, scores)  # of the task's pass, if the objective makes more

        with ExitStack() as hooks:
            hooks.callback(self.scores.clear)
            for gate in gates_of(network):
                hooks.enter_context(gate.score.register_forward_hook(note))
            yield

    def flag(self, losses: Tensor) -> Tensor:
        return torch.ones_like(losses, dtype=torch.bool)

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        openness = torch.stack([scores.float().mean(1) for scores in self.scores.values()]).sum(0)
        return self.gate_weight * (openness * self.flag(forward.losses.detach())).mean()


class ReleasedSFP(ReleasedAllSamples):
    """SFP's released code: closes the gates on each batch's easiest samples, and removes no weight."""

    flagged: Share = option(0.8, "Share of each batch that is flagged: the lowest losses")

    def flag(self, losses: Tensor) -> Tensor:
        return losses < losses.quantile(self.flagged)
