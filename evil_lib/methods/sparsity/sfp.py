"""SFP (Wang, Guo et al.): Eq. 8 to 16.

Under `eta_rule=2e` each flagged sample has its own η, through which no gradient flows. The band of
`bound=range` is only as wide as one step's change in the mean loss.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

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


def prediction_errors(logits: Tensor, labels: Tensor) -> Tensor:
    """Lemma 2's e, where the truth is known: how far each sample's probabilities are from its label."""
    truth = torch.zeros_like(logits).scatter_(1, labels[:, None], 1.0)
    return (truth - logits.detach().softmax(1)).norm(dim=1)


@dataclass(frozen=True)
class ChannelOptions(Options):
    sparsity: ShareBelowOne = option(
        0.5, "Share of prunable weights removed, as nearly as whole channels allow"
    )
    prune_at: ShareBelowOne = option(0.5, "Share of the run before pruning; the rest fine-tunes")


@dataclass(frozen=True)
class PenaltyOptions(ChannelOptions):
    eta: Weight = option(0.05, "Weight of the penalty, η in Eq. 16", search=(0.005, 5))
    eta_rule: Literal["constant", "2e"] = option(
        "constant", "η is eta, or twice each sample's prediction error as in Eq. 19"
    )


@dataclass(frozen=True)
class SFPOptions(ThresholdOptions, PenaltyOptions):
    bound: Literal["eq9", "eq10", "eq11", "range"] = option(
        "eq9", "Flag the losses below that equation's bound, or those between the lower bounds and Eq. 9's"
    )


class SFP(Sparsifier):
    """Shrinks the features of low-loss samples, then prunes the least salient channels (Eq. 8 to 16)."""

    options_class: ClassVar[type[Options]] = SFPOptions
    static = True
    delta: Tensor
    last_mean: Tensor

    def prepare(self, network: Network) -> None:
        add_gates(network)
        self.counts = channel_counts(network, self.options.sparsity)
        if isinstance(self.options, SFPOptions):  # which the controls do without
            # The first step has no earlier loss to go by, and flags nothing.
            self.register_buffer("delta", torch.tensor(0.0))
            # Stored only where it is read, so that checkpoints without it open.
            self.register_buffer("last_mean", torch.tensor(0.0), persistent=self.options.bound != "eq9")

    def flag(self, losses: Tensor) -> Tensor:
        options = self.options
        if options.bound == "eq9":
            return losses < self.delta
        mean = losses.detach().mean()
        eq10 = threshold(mean, options.prior, options.sigma)
        eq11 = self.delta - (mean - self.last_mean).abs()
        if options.bound == "range":
            return (torch.minimum(eq10, eq11) <= losses) & (losses < self.delta)
        return losses < (eq10 if options.bound == "eq10" else eq11)

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor | float:
        flagged = self.flag(forward.losses)
        if self.options.eta_rule == "constant":
            return self.options.eta * feature_penalty(forward.features, flagged)
        errors = prediction_errors(forward.logits, forward.batch.labels)
        return feature_penalty(2 * errors[:, None] * forward.features, flagged)

    def commit(self, forward: ForwardOutput) -> None:
        self.last_mean.copy_(mean := forward.losses.detach().mean())
        self.delta.copy_(threshold(mean, self.options.prior, self.options.sigma))

    def settled_at(self) -> int:
        return int(self.options.prune_at * self.steps)

    def before_step(self, trainer: TrainerView) -> None:
        if trainer.step == self.settled_at():
            seen = self.steps * self.run.batch_size * self.domain_count
            images = trainer.data.evenly_spaced(max(LEAST_SALIENCY_IMAGES, seen // 16))  # 2% of the time
            keep_channels(trainer.network, saliency(trainer.network, images), self.counts)
            trainer.record("prune")
