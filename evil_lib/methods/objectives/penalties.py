"""The invariance penalties as pure functions. `domains` holds one integer a sample, in any order."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from data_prep.support.errors import InputError
from evil_lib.methods.objectives.coral import coral_distance
from evil_lib.methods.objectives.irm import irm_penalty, scale_gradients
from evil_lib.methods.objectives.mmd import mmd_distance
from evil_lib.methods.objectives.rex import rex_penalty


def irm(logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
    """IRMv1's penalty (EVIL's Eq. 5), averaged over domains. It is an estimate and can be negative.

    >>> irm(torch.zeros(4, 2), torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1])).item()
    0.0
    """
    groups = _members(logits, labels, domains)
    if any(members.sum() < 2 for members in groups):
        raise InputError("The IRM penalty needs at least 2 samples of each domain.")
    gradients = scale_gradients(logits, labels)
    return torch.stack([irm_penalty(gradients[members]) for members in groups]).mean()


def rex(logits: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
    """V-REx's penalty (EVIL's Eq. 6): the variance of the domains' mean cross-entropies.

    >>> rex(torch.zeros(4, 2), torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1])).item()
    0.0
    """
    groups = _members(logits, labels, domains)
    return rex_penalty(torch.stack([cross_entropy(logits[members], labels[members]) for members in groups]))


def coral(features: Tensor, domains: Tensor) -> Tensor:
    """CORAL's penalty: how far the means and covariances of two domains differ, averaged over pairs.

    >>> coral(torch.tensor([[0.0], [2.0], [3.0], [5.0]]), torch.tensor([0, 0, 1, 1])).item()
    9.0
    """
    return coral_distance(*_by_domain(features, domains, least=2))


def mmd(features: Tensor, domains: Tensor) -> Tensor:
    """The squared maximum mean discrepancy under seven Gaussian kernels, averaged over pairs of domains.

    >>> mmd(torch.ones(4, 3), torch.tensor([0, 0, 1, 1])).item()
    0.0
    """
    return mmd_distance(*_by_domain(features, domains, least=1))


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
