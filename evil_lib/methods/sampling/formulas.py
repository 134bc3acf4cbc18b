"""The formulas of `rebalance`, on plain tensors."""

import torch
from torch import Tensor

TEMPERATURE = 0.1
LEAST_LIFT = 0.1  # bounds the margins, which must not leave the many usual samples with nothing to teach


def group_totals(guesses: Tensor, labels: Tensor, values: Tensor, class_count: int) -> Tensor:
    """`values` summed over each group: a row a guess, and a column a label."""
    totals = torch.bincount(guesses * class_count + labels, values, minlength=class_count**2)
    return totals.view(class_count, class_count)


def lifts(drawn: Tensor) -> Tensor:
    """How many times as likely each guess makes each label. A group gains about one sample, as a prior."""
    prior = (drawn.sum(0) + 1) / (drawn.sum(0) + 1).sum()
    padded = drawn + len(prior) * prior
    return (padded / padded.sum(1, keepdim=True) / prior).clamp_min(LEAST_LIFT)


def trust(logits: Tensor, labels: Tensor, log_prior: Tensor, noise: Tensor) -> Tensor:
    """The probability that a label is right, if the share `noise` of all labels was changed at random."""
    chance = (logits + log_prior).softmax(1).gather(1, labels[:, None])[:, 0]
    right, changed = (1 - noise) * chance, noise * (1 - chance) / (logits.shape[1] - 1)
    return right / (right + changed).clamp_min(1e-30)


def contrast(features: Tensor, labels: Tensor, guesses: Tensor, weights: Tensor) -> Tensor:
    """Draws together the samples that share a label but not a guess, against the rest of the batch."""
    products = features @ features.T
    lengths = products.diagonal().clamp_min(1e-12).sqrt()
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    closeness = (products / lengths.outer(lengths) / TEMPERATURE).masked_fill(itself, -1e4).log_softmax(1)
    partners = ((labels[:, None] == labels) & (guesses[:, None] != guesses)) * weights
    return -(weights * (closeness * partners).sum(1) / partners.sum(1).clamp_min(1)).mean()
