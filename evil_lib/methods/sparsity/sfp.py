"""SFP (Wang, Guo et al.): Eq. 8 to 16, and its controls."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from data_prep.support.options import Options, ShareBelowOne, Weight, option
from evil_lib.analysis.loss_tracking import ThresholdOptions, threshold
from evil_lib.methods.sparsity.channels import channel_counts, keep_channels, saliency
from evil_lib.networks.gates import add_gates
from evil_lib.networks.network import Network
from evil_lib.training.parts import ForwardOutput, Sparsifier

if TYPE_CHECKING:
    from evil_lib.training.trainer import Trainer

LEAST_SALIENCY_IMAGES = 1024  # training images asked for, for the saliencies; even spacing may give fewer


def feature_penalty(features: Tensor, flagged: Tensor) -> Tensor:
    """Eq. 16's expectation: the mean absolute last feature map of the flagged samples; 0 if none is."""
    return (features.abs().flatten(1).mean(1) * flagged).sum() / flagged.sum().clamp_min(1)


@dataclass(frozen=True)
class ChannelOptions(Options):
    sparsity: ShareBelowOne = option(
        0.5, "Share of prunable weights removed, as nearly as whole channels allow"
    )
    prune_at: ShareBelowOne = option(0.5, "Share of the run before pruning; the rest fine-tunes")


@dataclass(frozen=True)
class PenaltyOptions(ChannelOptions):
    eta: Weight = option(0.05, "Weight of the penalty, η in Eq. 16", search=(0.005, 5))


@dataclass(frozen=True)
class SFPOptions(ThresholdOptions, PenaltyOptions):
    pass


class Gated(Sparsifier):
    """Control: SFP's gated network, with no penalty and no pruning."""

    def prepare(self, network: Network) -> None:
        add_gates(network)


class NoPenalty(Gated):
    """Control: SFP's gates, pruning and fine-tuning, with no penalty."""

    options_class: ClassVar[type[Options]] = ChannelOptions

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        self.counts = channel_counts(network, self.options.sparsity)

    def settled_at(self) -> int:
        return int(self.options.prune_at * self.steps)

    def before_step(self, trainer: "Trainer") -> None:
        if trainer.step == self.settled_at():
            network, seen = trainer.network, self.steps * self.run.batch_size * self.domain_count
            images = trainer.data.evenly_spaced(
                max(LEAST_SALIENCY_IMAGES, seen // 16)
            )  # about 2% of the run's time
            keep_channels(network, saliency(network, images), self.counts)
            trainer.record("prune")


class AllSamples(NoPenalty):
    """Control: SFP with the penalty on every sample."""

    options_class: ClassVar[type[Options]] = PenaltyOptions

    def flag(self, losses: Tensor) -> Tensor:
        return torch.ones_like(losses, dtype=torch.bool)

    def loss(self, forward: ForwardOutput, step: int) -> Tensor:
        return self.options.eta * feature_penalty(forward.features, self.flag(forward.losses))


class SFP(AllSamples):
    """Shrinks the features of low-loss samples, then prunes the least salient channels (Eq. 8 to 16)."""

    options_class = SFPOptions
    delta: Tensor

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        # The first step has no earlier loss to go by, and flags nothing.
        self.register_buffer("delta", torch.tensor(0.0))

    def flag(self, losses: Tensor) -> Tensor:
        return losses < self.delta

    def commit(self, forward: ForwardOutput) -> None:
        self.delta = threshold(forward.losses.detach().mean(), self.options.prior, self.options.sigma)
