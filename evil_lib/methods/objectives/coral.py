"""Deep CORAL (Sun and Saenko, 2016), as DomainBed applies it to pairs of domains."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor

from data_prep.support.errors import require_memory
from data_prep.support.options import Weight, option
from evil_lib.training.parts import ForwardOutput, Objective
from evil_lib.training.view import TrainerView


def over_pairs(products: Tensor, shares: Iterable[Tensor]) -> Tensor:
    """The squared distance between two domains' points, averaged over all pairs of domains without a loop.

    A domain's point is a sum of its samples' points, weighted by its `shares`. `products` holds the inner
    product of every two samples' points.
    """
    weights = torch.block_diag(*shares)
    between, count = weights @ products @ weights.T, len(weights)
    own = between.diagonal()
    return (own[:, None] + own - 2 * between).sum() / (count * (count - 1))


def coral_distance(*domains: Tensor) -> Tensor:
    """The mean squared difference of two domains' means, plus that of their covariances, over all pairs."""
    means = torch.stack([features.mean(0) for features in domains])
    centred = torch.cat([features - mean for features, mean in zip(domains, means, strict=True)])
    shares = (centred.new_full((len(features),), 1 / (len(features) - 1)) for features in domains)
    # |AᵀA - BᵀB|² through products of samples, which are far fewer than pairs of features.
    spread = over_pairs((centred @ centred.T).square(), shares) / centred.shape[1] ** 2
    return 2 * means.var(0).mean() + spread  # twice the variance is the mean squared difference of a pair


class Matching(Objective):
    """The base of objectives that compare every two samples of a batch."""

    static = True
    least_domains = 2
    tables: ClassVar[int]  # how many floats a step holds for each pair of samples

    def before_training(self, trainer: TrainerView) -> None:
        if trainer.data.device.type == "cpu":
            require_memory(4 * self.tables * (self.run.batch_size * self.domain_count) ** 2)


class CORAL(Matching):
    """Matches the means and covariances of the domains' features."""

    coral_weight: Weight = option(1.0, "Weight of the penalty", search=(0.1, 10))
    least_batch_size = 2
    tables = 4

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        penalty = coral_distance(*forward.by_domain(forward.features))
        return forward.losses.mean() + self.coral_weight * penalty
