"""EVIL's Fig. 5: how much the loss rises under SAM's perturbation."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from data_prep.options import Weight, convert
from evil_lib.analysis.snapshot import Coordinates, snapshot
from evil_lib.training.sam import ascended


@torch.enable_grad()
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
