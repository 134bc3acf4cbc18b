"""Deep CORAL (Sun and Saenko, 2016), as DomainBed applies it to pairs of domains."""

from collections.abc import Callable, Iterable
from itertools import combinations

import torch
from torch import Tensor

from data_prep.support.options import Weight, option
from evil_lib.training.parts import ForwardOutput, Objective


def over_pairs(distance: Callable[[Tensor, Tensor], Tensor], domains: Iterable[Tensor]) -> Tensor:
    return torch.stack([distance(first, second) for first, second in combinations(domains, 2)]).mean()


def coral_distance(first: Tensor, second: Tensor) -> Tensor:
    """The mean squared difference of the means, plus that of the covariances."""
    a, b = ((features - features.mean(0)) / (len(features) - 1) ** 0.5 for features in (first, second))
    # |AᵀA - BᵀB|² through products of samples, which are far fewer than pairs of features.
    spread = (a @ a.T).square().sum() - 2 * (a @ b.T).square().sum() + (b @ b.T).square().sum()
    return (first.mean(0) - second.mean(0)).square().mean() + spread / first.shape[1] ** 2


class CORAL(Objective):
    """Matches the means and covariances of the domains' features."""

    coral_weight: Weight = option(1.0, "Weight of the penalty", search=(0.1, 10))
    static = True
    least_domains = 2
    least_batch_size = 2

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        penalty = over_pairs(coral_distance, forward.by_domain(forward.features))
        return forward.losses.mean() + self.coral_weight * penalty
