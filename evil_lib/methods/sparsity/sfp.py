"""SFP (Wang, Guo et al.), built up piece by piece: gates, pruning, a penalty, and flags on low losses.

Each class before `SFP` is a control, which should do worse if the pieces that it lacks matter. After it come
the form with a truncated SVD, and the authors' released code.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from data_prep.support.options import Count, Share, ShareBelowOne, Weight, option
from evil_lib.analysis.loss_tracking import threshold
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.gates import add_gates, gates_of
from evil_lib.networks.network import Network, hooked
from evil_lib.randomness import seeded
from evil_lib.sparsity.channels import (
    channel_counts,
    channel_responses,
    feature_penalty,
    keep_channels,
    prediction_errors,
)
from evil_lib.training.loop import Trainer
from evil_lib.training.parts import ForwardOutput, Sparsifier

SALIENCY_IMAGES = 1024  # the least that are asked for, to rank the channels; even spacing may give fewer


class Gated(Sparsifier):
    """Control: SFP's gated network, with no penalty and no pruning."""

    static = True

    def prepare(self, network: Network) -> None:
        add_gates(network)


class NoPenalty(Gated):
    """Control: SFP's gates, pruning and fine-tuning, with no penalty."""

    sparsity: ShareBelowOne = option(
        0.5, "Share of prunable weights removed, as nearly as whole channels allow"
    )
    prune_at: ShareBelowOne = option(0.5, "Share of the run before pruning; the rest fine-tunes")

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        self.counts = channel_counts(network, self.sparsity)

    def settled_at(self) -> int:
        return int(self.prune_at * self.steps)

    def before_step(self, trainer: Trainer) -> None:
        if trainer.step == self.settled_at():
            seen = self.steps * self.run.batch_size * self.domain_count
            images = trainer.data.evenly_spaced(max(SALIENCY_IMAGES, seen // 16))  # 2% of the time
            keep_channels(trainer.network, channel_responses(trainer.network, images), self.counts)
            trainer.record("prune")


class AllSamples(NoPenalty):
    """Control: SFP with the penalty on every sample."""

    eta: Weight = option(0.05, "Weight of the penalty, η in Eq. 16", search=(0.005, 5))
    eta_rule: Literal["constant", "2e"] = option(
        "constant", "η is eta, or twice each sample's prediction error as in Eq. 19"
    )

    def flag(self, losses: Tensor) -> Tensor:
        """Returns which samples are penalised."""
        return torch.ones_like(losses, dtype=torch.bool)

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        flagged = self.flag(forward.losses)
        if self.eta_rule == "constant":
            return self.eta * feature_penalty(forward.features, flagged)
        errors = prediction_errors(forward.logits, forward.batch.labels)  # no gradient flows through them
        return feature_penalty(2 * errors[:, None] * forward.features, flagged)


class SFP(AllSamples):
    """Shrinks the features of low-loss samples, then prunes the least salient channels (Eq. 8 to 16).

    The band of `bound=range` is only as wide as one step's change in the mean loss.
    """

    prior: Share = option(0.8, "Declared share of bias-aligned samples, p_i in Eq. 9")
    sigma: Share = option(0.0, "Declared overlap of the two groups' features, σ in Eq. 9")
    bound: Literal["eq9", "eq10", "eq11", "range"] = option(
        "eq9", "Flag the losses below that equation's bound, or those between the lower bounds and Eq. 9's"
    )
    delta: Tensor  # Eq. 9's threshold, by the step before
    last_mean: Tensor

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        self.probe_options = {"prior": self.prior, "sigma": self.sigma}
        self.register_buffer("delta", torch.tensor(0.0))  # so the first step flags nothing
        # Stored only where it is read, so that checkpoints without it open.
        self.register_buffer("last_mean", torch.tensor(0.0), persistent=self.bound != "eq9")

    def flag(self, losses: Tensor) -> Tensor:
        if self.bound == "eq9":
            return losses < self.delta
        mean = losses.detach().mean()
        eq10 = threshold(mean, self.prior, self.sigma)
        eq11 = self.delta - (mean - self.last_mean).abs()
        if self.bound == "range":
            return (torch.minimum(eq10, eq11) <= losses) & (losses < self.delta)
        return losses < (eq10 if self.bound == "eq10" else eq11)

    def commit(self, forward: ForwardOutput) -> None:
        self.last_mean.copy_(mean := forward.losses.detach().mean())
        self.delta.copy_(threshold(mean, self.prior, self.sigma))


class TruncatedSFP(SFP):
    """SFP that also cuts the flagged samples' features to their largest singular values (Eq. 12 to 15).

    In training, the head sees a flagged sample along the strongest directions only, and the penalty and the
    threshold go by the losses that result. After training, no image is truncated. With `sparsity=0` no
    channel is pruned, and the truncation still applies.
    """

    svd_rank: Count = option(10, "Singular values that the flagged samples' features keep, ϑ in Eq. 14")
    svd_period: Count = option(10, "Steps between two decompositions")
    clashes: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("mixup", "mtl", "rsc", "sagnet"), "each makes the logits or the losses in its own way"
    )
    directions: Tensor  # the kept singular vectors, one a row; rows of zeros where there are too few

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        rank = min(self.svd_rank, network.feature_count)
        self.register_buffer("directions", torch.zeros(rank, network.feature_count))

    def before_step(self, trainer: Trainer) -> None:
        super().before_step(trainer)
        since = trainer.step - self.settled_at()
        if since >= 0 and since % self.svd_period == 0:
            trainer.check_finite()
            self.decompose(trainer)

    @torch.no_grad()
    def decompose(self, trainer: Trainer) -> None:
        """Takes Eq. 13 on the coming step's batch: between steps, because a graph cannot hold an SVD."""
        network, batch = trainer.network, trainer.data.batch(trainer.step, self.run.batch_size)
        with throwaway_buffers(network), seeded(trainer.seed, "step", trainer.step, device=trainer.device):
            features = network.featurizer(batch.images)
        flagged = self.flag(cross_entropy(network.head(features), batch.labels, reduction="none"))
        if flagged.any():
            largest = torch.linalg.svd(features[flagged], full_matrices=False).Vh[: len(self.directions)]
            self.directions.zero_()[: len(largest)] = largest

    def reweigh(self, forward: ForwardOutput) -> ForwardOutput:
        """Returns the pass with the flagged samples truncated (Eq. 14 and 15), once there are directions."""
        cut = self.flag(forward.losses) & self.directions.any()
        truncated = forward.features @ self.directions.T @ self.directions
        logits = forward.network.head(torch.where(cut[:, None], truncated, forward.features))
        losses = cross_entropy(logits, forward.batch.labels, reduction="none")
        return replace(forward, logits=logits, losses=losses)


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

        with hooked([gate.score for gate in gates_of(network)], note):
            yield
        self.scores.clear()  # they hold on to the pass's graph

    def flag(self, losses: Tensor) -> Tensor:
        return torch.ones_like(losses, dtype=torch.bool)

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        openness = torch.stack([scores.float().mean(1) for scores in self.scores.values()]).sum(0)
        return self.gate_weight * (openness * self.flag(forward.losses.detach())).mean()


class ReleasedSFP(ReleasedAllSamples):
    """SFP's released code: closes the gates on each batch's easiest samples, and removes no weight.

    A sample uses only its top channels after training too. The code's own forms of IRM, REx and DRO are not
    part of this variant, and its clipping and L2 term are the options `clip` and `weight_decay`.
    """

    flagged: Share = option(0.8, "Share of each batch that is flagged: the lowest losses")

    def flag(self, losses: Tensor) -> Tensor:
        return losses < losses.quantile(self.flagged)
