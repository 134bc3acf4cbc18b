"""The invariance penalties as pure functions of tensors.

The first four take one domain number for each sample, in any order. The rest are the formulas inside them,
which the parts call directly, because a training batch lies domain by domain.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from data_prep.support.errors import InputError

__all__ = ["coral", "coral_distance", "irm", "mmd", "rex"]

SHARPNESSES = (0.001, 0.01, 0.1, 1, 10, 100, 1000)  # of MMD's kernels


def irm(logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
    """Returns IRMv1's penalty (EVIL's Eq. 5), averaged over domains. It is an estimate and can be negative.

    >>> import torch
    >>> from evil_lib.penalties import irm
    >>> irm(torch.zeros(4, 2), torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1])).item()
    0.0
    """
    groups = _members(logits, labels, domains)
    if any(members.sum() < 2 for members in groups):
        raise InputError("The IRM penalty needs at least 2 samples of each domain.")
    gradients = scale_gradients(logits, labels)
    return torch.stack([irm_penalty(gradients[members]) for members in groups]).mean()


def rex(logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
    """Returns V-REx's penalty (EVIL's Eq. 6): the variance of the domains' mean cross-entropies.

    >>> import torch
    >>> from evil_lib.penalties import rex
    >>> rex(torch.zeros(4, 2), torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1])).item()
    0.0
    """
    groups = _members(logits, labels, domains)
    return rex_penalty(torch.stack([cross_entropy(logits[members], labels[members]) for members in groups]))


def coral(features: Tensor, domains: Tensor) -> Tensor:
    """Returns CORAL's penalty: how far the means and covariances of two domains differ, over all pairs.

    >>> import torch
    >>> from evil_lib.penalties import coral
    >>> coral(torch.tensor([[0.0], [2.0], [3.0], [5.0]]), torch.tensor([0, 0, 1, 1])).item()
    9.0
    """
    return coral_distance(*_by_domain(features, domains, least=2))


def mmd(features: Tensor, domains: Tensor) -> Tensor:
    """Returns the squared maximum mean discrepancy under seven Gaussian kernels, over all pairs of domains.

    >>> import torch
    >>> from evil_lib.penalties import mmd
    >>> mmd(torch.ones(4, 3), torch.tensor([0, 0, 1, 1])).item()
    0.0
    """
    return mmd_distance(*_by_domain(features, domains, least=1))


def scale_gradients(logits: Tensor, labels: Tensor) -> Tensor:
    """Returns for each sample the derivative of cross_entropy(w * logits) by w at w = 1, in closed form."""
    return (logits.softmax(1) * logits).sum(1) - logits.gather(1, labels[:, None])[:, 0]


def irm_penalty(gradients: Tensor) -> Tensor:
    """Returns Eq. 5's squared gradient, estimated without bias from two halves of a domain's batch."""
    return gradients[..., ::2].mean(-1) * gradients[..., 1::2].mean(-1)


def rex_penalty(risks: Tensor) -> Tensor:
    """Returns Eq. 6: the population variance of the domains' risks."""
    return risks.var(correction=0)


def coral_distance(*domains: Tensor) -> Tensor:
    """Returns the mean squared difference of two domains' means, plus their covariances', over all pairs.

    >>> import torch
    >>> from evil_lib.penalties import coral_distance
    >>> coral_distance(torch.tensor([[0.0], [2.0]]), torch.tensor([[3.0], [5.0]])).item()
    9.0
    """
    means = torch.stack([features.mean(0) for features in domains])
    centred = torch.cat([features - mean for features, mean in zip(domains, means, strict=True)])
    shares = (centred.new_full((len(features),), 1 / (len(features) - 1)) for features in domains)
    # |AᵀA - BᵀB|² through products of samples, which are far fewer than pairs of features.
    spread = over_pairs((centred @ centred.T).square(), shares) / centred.shape[1] ** 2
    return 2 * means.var(0).mean() + spread  # twice the variance is the mean squared difference of a pair


def mmd_distance(*domains: Tensor) -> Tensor:
    """Returns the biased estimate of squared MMD between the domains' features, averaged over pairs."""
    samples = torch.cat(domains)
    products = samples @ samples.T
    # From one product, so that a sample's distance to itself is exactly 0 even for the sharpest kernel.
    norms = products.diagonal()
    distances = (norms[:, None] + norms - 2 * products).clamp_min(0)
    kernel = torch.stack([(-sharpness * distances).exp() for sharpness in SHARPNESSES]).sum(0)
    return over_pairs(kernel, (kernel.new_full((len(each),), 1 / len(each)) for each in domains))


def over_pairs(products: Tensor, shares: Iterable[Tensor]) -> Tensor:
    """Returns the squared distance between two domains' points, averaged over all pairs without a loop.

    A domain's point is a sum of its samples' points, weighted by its `shares`. `products` holds the inner
    product of every two samples' points.
    """
    weights = torch.block_diag(*shares)
    between, count = weights @ products @ weights.T, len(weights)
    own = between.diagonal()
    return (own[:, None] + own - 2 * between).sum() / (count * (count - 1))


def _by_domain(features: Tensor, domains: Tensor, least: int) -> list[Tensor]:
    if features.ndim != 2 or domains.shape != features.shape[:1]:
        raise InputError(
            "Expected features of shape (n, width) and n domains, "
            f"but got shapes {tuple(features.shape)} and {tuple(domains.shape)}."
        )
    groups = [features[domains == domain] for domain in domains.unique()]
    if len(groups) < 2 or min(map(len, groups)) < least:
        raise InputError(f"This penalty needs at least 2 domains, and {least} or more samples of each.")
    return groups


def _members(logits: Tensor, labels: Tensor, domains: Tensor) -> list[Tensor]:
    if logits.ndim != 2 or len(logits) == 0 or not labels.shape == domains.shape == logits.shape[:1]:
        raise InputError(
            "Expected logits of shape (n, classes), and n labels and domains, with n above 0, but got shapes "
            f"{tuple(logits.shape)}, {tuple(labels.shape)} and {tuple(domains.shape)}."
        )
    return [domains == domain for domain in domains.unique()]
