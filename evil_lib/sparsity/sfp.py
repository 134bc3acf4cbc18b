"""SFP (Wang, Guo et al.): Eq. 8 to 16, and its controls."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from data_prep.options import Options, Share, ShareBelowOne, Weight, option
from evil_lib.networks.gates import add_gates
from evil_lib.networks.network import Network
from evil_lib.parts import Pass, Sparsifier
from evil_lib.sparsity.channels import channel_counts, keep_channels, saliency

if TYPE_CHECKING:
    from evil_lib.training.loop import Trainer

LEAST_SURVEYED = 1024  # training images asked for, for the saliencies; even spacing may give fewer


def threshold(mean_loss: Tensor, prior: float, sigma: float) -> Tensor:
    """Eq. 9: Δ = |mean loss - p_o (p_i - p_o)(1 - σ)|, with p_i = `prior` and p_o = 1 - p_i."""
    p_i, p_o = prior, 1 - prior
    return (mean_loss - p_o * (p_i - p_o) * (1 - sigma)).abs()


def feature_penalty(features: Tensor, flagged: Tensor) -> Tensor:
    """Eq. 16's expectation: the mean absolute last feature map of the flagged samples; 0 if none is."""
    return (features.abs().flatten(1).mean(1) * flagged).sum() / flagged.sum().clamp_min(1)


@dataclass(frozen=True)
class ThresholdOptions(Options):
    prior: Share = option(0.8, "Declared share of bias-aligned samples, p_i in Eq. 9")
    sigma: Share = option(0.0, "Declared overlap of the two groups' features, σ in Eq. 9")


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
            images = trainer.data.survey(max(LEAST_SURVEYED, seen // 16))  # about 2% of the run's time
            keep_channels(network, saliency(network, images), self.counts)
            trainer.record("prune")


class AllSamples(NoPenalty):
    """Control: SFP with the penalty on every sample."""

    options_class: ClassVar[type[Options]] = PenaltyOptions

    def flag(self, losses: Tensor) -> Tensor:
        return torch.ones_like(losses, dtype=torch.bool)

    def loss(self, forward: Pass, step: int) -> Tensor:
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

    def commit(self, forward: Pass) -> None:
        self.delta = threshold(forward.losses.detach().mean(), self.options.prior, self.options.sigma)
