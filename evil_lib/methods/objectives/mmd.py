"""Maximum mean discrepancy between the domains' features (Li et al., 2018), as in DomainBed."""

import torch
from torch import Tensor

from data_prep.support.options import Weight, option
from evil_lib.methods.objectives.coral import Matching, over_pairs
from evil_lib.training.parts import ForwardOutput

SHARPNESSES = (0.001, 0.01, 0.1, 1, 10, 100, 1000)


def mmd_distance(*domains: Tensor) -> Tensor:
    """The biased estimate of squared MMD, under a sum of seven Gaussian kernels, over all pairs."""
    samples = torch.cat(domains)
    products = samples @ samples.T
    # From one product, so that a sample's distance to itself is exactly 0 even for the sharpest kernel.
    norms = products.diagonal()
    distances = (norms[:, None] + norms - 2 * products).clamp_min(0)
    kernel = torch.stack([(-sharpness * distances).exp() for sharpness in SHARPNESSES]).sum(0)
    return over_pairs(kernel, (kernel.new_full((len(each),), 1 / len(each)) for each in domains))


class MMD(Matching):
    """Matches the domains' distributions of features, under Gaussian kernels."""

    mmd_weight: Weight = option(1.0, "Weight of the penalty", search=(0.1, 10))
    tables = 18

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        penalty = mmd_distance(*forward.by_domain(forward.features))
        return forward.losses.mean() + self.mmd_weight * penalty
