"""EVIL's Fig. 5: how much the loss rises under SAM's perturbation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from data_prep.support.options import Weight, convert
from evil_lib.analysis.snapshot import Coordinates, snapshot
from evil_lib.devices import true_float32


@contextmanager
def ascended(weights: Sequence[Tensor], gradients: Sequence[Tensor], rho: float) -> Iterator[None]:
    """Move the weights a distance `rho` along the gradient, and afterwards put them back exactly."""
    originals = [weight.detach().clone() for weight in weights]
    norm = torch.stack([gradient.norm() for gradient in gradients]).norm().clamp_min(1e-12)
    try:
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight += gradient * (rho / norm)
        yield
    finally:
        with torch.no_grad():
            for weight, original in zip(weights, originals, strict=True):
                weight.copy_(original)


@torch.enable_grad()
@true_float32()
def sharpness(
    model: nn.Module, inputs: Tensor, labels: Tensor, rho: float = 0.05, over: str = "kept"
) -> float:
    """L(θ + ε) - L(θ), for an ε of length `rho` along the gradient, over the `kept` or `all` coordinates.

    >>> import torch
    >>> model, inputs = nn.Linear(1, 2, bias=False), torch.ones(2, 1)
    >>> _ = nn.init.zeros_(model.weight)
    >>> round(sharpness(model, inputs, torch.tensor([0, 0]), rho=0.1), 3)
    0.073
    """
    view, rho = snapshot(model, inputs, labels), convert("rho", rho, Weight)
    loss = cross_entropy(view.model(view.inputs), view.labels)
    gradients = list(torch.autograd.grad(loss, view.weights, materialize_grads=True))
    if convert("over", over, Coordinates) == "kept":
        gradients = [gradient * kept for gradient, kept in zip(gradients, view.kept(), strict=True)]
    with ascended(view.weights, gradients, rho), torch.no_grad():
        return (cross_entropy(view.model(view.inputs), view.labels) - loss).item()
