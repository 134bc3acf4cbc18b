"""Logistic regression on features that stay fixed."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

ITERATIONS = 40
LEAST_DEVIATION = 1e-3  # so that a feature which hardly varies is not blown up


@torch.enable_grad()
def fit_linear(features: Tensor, labels: Tensor, class_count: int, decay: float) -> Tensor:
    """A row a class: its weights, and then its bias.

    The L2 penalty `decay` is on standardised features, but the result is for the features as they came.
    """
    mean, deviation = features.mean(0), features.std(0, correction=0) + LEAST_DEVIATION
    standardised = (features - mean) / deviation
    slopes = features.new_zeros(class_count, features.shape[1], requires_grad=True)
    biases = features.new_zeros(class_count, requires_grad=True)
    optimizer = torch.optim.LBFGS([slopes, biases], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = (
            cross_entropy(linear(standardised, slopes, biases), labels) + decay / 2 * slopes.square().sum()
        )
        total.backward()
        return total.detach()

    optimizer.step(loss)
    scaled = slopes.detach() / deviation
    return torch.column_stack([scaled, biases.detach() - scaled @ mean])
