"""SFP (Wang, Guo et al.): Eq. 8 to 16."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from data_prep.support.options import Options, ShareBelowOne, Weight, option
from evil_lib.analysis.loss_tracking import ThresholdOptions, threshold
from evil_lib.methods.sparsity.channels import channel_counts, keep_channels, saliency
from evil_lib.networks.gates import add_gates
from evil_lib.networks.network import Network
from evil_lib.training.parts import ForwardOutput, Sparsifier
from evil_lib.training.view import TrainerView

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


class SFP(Sparsifier):
    """Shrinks the features of low-loss samples, then prunes the least salient channels (Eq. 8 to 16)."""

    options_class: ClassVar[type[Options]] = SFPOptions
    static = True
    delta: Tensor

    def prepare(self, network: Network) -> None:
        add_gates(network)
        self.counts = channel_counts(network, self.options.sparsity)
        if isinstance(self.options, ThresholdOptions):  # which the controls do without
            # The first step has no earlier loss to go by, and flags nothing.
            self.register_buffer("delta", torch.tensor(0.0))

    def flag(self, losses: Tensor) -> Tensor:
        return losses < self.delta

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor | float:
        return self.options.eta * feature_penalty(forward.features, self.flag(forward.losses))

    def commit(self, forward: ForwardOutput) -> None:
        self.delta.copy_(threshold(forward.losses.detach().mean(), self.options.prior, self.options.sigma))

    def settled_at(self) -> int:
        return int(self.options.prune_at * self.steps)

    def before_step(self, trainer: TrainerView) -> None:
        if trainer.step == self.settled_at():
            seen = self.steps * self.run.batch_size * self.domain_count
            images = trainer.data.evenly_spaced(max(LEAST_SALIENCY_IMAGES, seen // 16))  # 2% of the time
            keep_channels(trainer.network, saliency(trainer.network, images), self.counts)
            trainer.record("prune")
