"""SFP with the truncated SVD of Eq. 12 to 15, on the features that the head reads.

In training, the head sees a flagged sample along the strongest directions only, and the penalty and the
threshold go by the losses that result. After training, no image is truncated. With `sparsity=0` no channel
is pruned, and the truncation still applies.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from data_prep.support.options import Count, option
from evil_lib.methods.sparsity.sfp import SFP, SFPOptions
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.network import Network
from evil_lib.randomness import seeded
from evil_lib.training.parts import ForwardOutput
from evil_lib.training.view import TrainerView


@dataclass(frozen=True)
class TruncationOptions(SFPOptions):
    svd_rank: Count = option(10, "Singular values that the flagged samples' features keep, ϑ in Eq. 14")
    svd_period: Count = option(10, "Steps between two decompositions")


class TruncatedSFP(SFP):
    """SFP that also cuts the flagged samples' features to their largest singular values (Eq. 12 to 15)."""

    options_class = TruncationOptions
    clashes: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("mixup", "mtl", "rsc", "sagnet"), "each makes the logits or the losses in its own way"
    )
    directions: Tensor  # the kept singular vectors, one a row; rows of zeros where there are too few

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        rank = min(self.options.svd_rank, network.feature_count)
        self.register_buffer("directions", torch.zeros(rank, network.feature_count))

    def before_step(self, trainer: TrainerView) -> None:
        super().before_step(trainer)
        since = trainer.step - self.settled_at()
        if since >= 0 and since % self.options.svd_period == 0:
            trainer.check_finite()
            self.decompose(trainer)

    @torch.no_grad()
    def decompose(self, trainer: TrainerView) -> None:
        """Eq. 13, on the coming step's batch. A graph cannot hold an SVD, so it is taken between steps."""
        network, batch = trainer.network, trainer.data.batch(trainer.step, self.run.batch_size)
        with throwaway_buffers(network), seeded(trainer.seed, "step", trainer.step, device=trainer.device):
            features = network.featurizer(batch.images)
        flagged = self.flag(cross_entropy(network.head(features), batch.labels, reduction="none"))
        if flagged.any():
            largest = torch.linalg.svd(features[flagged], full_matrices=False).Vh[: len(self.directions)]
            self.directions.zero_()[: len(largest)] = largest

    def reweigh(self, forward: ForwardOutput) -> ForwardOutput:
        """Eq. 14 and 15: only the flagged samples are truncated, and none before the first decomposition."""
        cut = self.flag(forward.losses) & self.directions.any()
        truncated = forward.features @ self.directions.T @ self.directions
        logits = forward.network.head(torch.where(cut[:, None], truncated, forward.features))
        losses = cross_entropy(logits, forward.batch.labels, reduction="none")
        return replace(forward, logits=logits, losses=losses)
