"""EVIL's Fig. 1: how much the domains disagree about each weight."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from data_prep.support.errors import InputError, memory_errors, require_memory
from evil_lib.analysis.snapshot import as_column, flatten, snapshot
from evil_lib.devices import true_float32


def disagreement(gradients: Tensor) -> tuple[float, float]:
    """Returns the paper's Mean(Var(g)) of a (domain, weight) matrix, and the same divided by Mean(g²).

    The second is free of scale: 0 when the domains agree on every gradient, 1 when they cancel.

    >>> import torch
    >>> from evil_lib.analysis import disagreement
    >>> disagreement(torch.tensor([[2.0], [-2.0]]))
    (4.0, 1.0)
    """
    variance = gradients.var(dim=0, correction=0).mean()
    return variance.item(), (variance / gradients.square().mean()).item()


@torch.enable_grad()
@true_float32()
def gradient_variance(model: nn.Module, inputs: Tensor, labels: Tensor, domains: Tensor) -> dict[str, float]:
    """Returns how much the cross-entropy's gradient varies across domains, for kept and pruned weights.

    It has `variance_kept`, `relative_variance_kept` and `noise_kept` and, if any weight is pruned, the same
    for `pruned`. The noise is the variance that equal domains of these sizes would show; it is estimated from
    the two halves of each domain. The measures cover the masked tensors, or all parameters of a model
    without masks. A pruned weight's gradient is the one that it would get if it came back at zero.

    >>> import torch
    >>> from torch import nn
    >>> from evil_lib.analysis import gradient_variance
    >>> model, inputs = nn.Linear(1, 2, bias=False), torch.ones(4, 1)
    >>> _ = nn.init.zeros_(model.weight)
    >>> labels = domains = torch.tensor([0, 0, 1, 1])
    >>> gradient_variance(model, inputs, labels, domains)["variance_kept"]
    0.25
    """
    view, domains = snapshot(model, inputs, labels), as_column(domains)
    _, sizes = domains.unique(return_counts=True)
    if domains.shape != view.labels.shape or len(sizes) < 2 or sizes.min() < 2:
        raise InputError("Gradient variance needs each sample's domain, and at least 2 domains of 2 samples.")
    masks = view.masks or dict(zip(view.weights, view.kept(), strict=True))
    with memory_errors(f"There is not enough memory for the gradients of {len(sizes)} domains."):
        if view.inputs.is_cpu:
            require_memory(4 * len(sizes) * sum(weight.nbytes for weight in masks))

    def gradient(rows: Tensor) -> Tensor:
        loss = cross_entropy(view.model(view.inputs[rows]), view.labels[rows])
        return flatten(torch.autograd.grad(loss, list(masks), materialize_grads=True))

    means, errors = [], []
    for domain in domains.unique():
        rows = torch.nonzero(domains == domain)[:, 0].to(view.labels.device)
        even, odd, share = gradient(rows[::2]), gradient(rows[1::2]), len(rows[::2]) / len(rows)
        means.append(share * even + (1 - share) * odd)
        errors.append(share * (1 - share) * (even - odd).square())  # that mean's squared standard error
    matrix, noise = torch.stack(means), torch.stack(errors).mean(0) * (1 - 1 / len(means))
    kept, result = flatten(masks.values()), {}
    for name, chosen in (("kept", kept), ("pruned", ~kept)):
        if chosen.any():
            result[f"variance_{name}"], result[f"relative_variance_{name}"] = disagreement(matrix[:, chosen])
            result[f"noise_{name}"] = noise[chosen].mean().item()
    return result
