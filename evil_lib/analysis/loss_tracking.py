"""SFP's Eq. 9, and its Figs. 2 and 4: does a low loss mark the bias-aligned samples?"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from data_prep.support.errors import InputError
from data_prep.support.options import Share, convert
from evil_lib.analysis.snapshot import as_column, snapshot
from evil_lib.devices import true_float32
from evil_lib.networks.batch_norm import batch_statistics


def threshold(mean_loss: Tensor, prior: float, sigma: float) -> Tensor:
    """Returns Eq. 9's Δ = |mean loss - p_o (p_i - p_o)(1 - σ)|, with p_i = `prior` and p_o = 1 - p_i."""
    p_i, p_o = prior, 1 - prior
    return (mean_loss - p_o * (p_i - p_o) * (1 - sigma)).abs()


@true_float32()
def loss_split(
    model: nn.Module, inputs: Tensor, labels: Tensor, aligned: Tensor, prior: float = 0.8, sigma: float = 0.0
) -> dict[str, float]:
    """Returns the mean loss of bias-aligned samples and of the others, and how well Eq. 9 tells them apart.

    The batch is normalised by its own statistics, as in the training step where SFP flags samples, and its
    own mean loss goes into Eq. 9. A mean over no samples is NaN.

    >>> import torch
    >>> from torch import nn
    >>> from evil_lib.analysis import loss_split
    >>> model, inputs = nn.Linear(1, 2, bias=False), torch.ones(2, 1)
    >>> _ = nn.init.zeros_(model.weight)
    >>> found = loss_split(model, inputs, torch.tensor([0, 1]), aligned=torch.tensor([True, False]))
    >>> round(found["loss_all"], 3), round(found["threshold"], 3)
    (0.693, 0.573)
    """
    view = snapshot(model, inputs, labels)
    prior, sigma = convert("prior", prior, Share), convert("sigma", sigma, Share)
    if aligned.dtype != torch.bool or (aligned := as_column(aligned)).shape != view.labels.shape:
        raise InputError("`aligned` must hold one boolean a sample.")
    with torch.no_grad(), batch_statistics(view.model):
        losses = cross_entropy(view.model(view.inputs), view.labels, reduction="none").cpu()
    return score_threshold(losses, aligned.cpu(), threshold(losses.mean(), prior, sigma))


def score_threshold(losses: Tensor, aligned: Tensor, delta: Tensor) -> dict[str, float]:
    """Returns how well a loss below `delta` picks out the `aligned` samples, with the mean losses.

    >>> import torch
    >>> from evil_lib.analysis import score_threshold
    >>> score_threshold(torch.tensor([0.1, 0.2]), torch.tensor([True, False]), torch.tensor(0.5))["precision"]
    0.5
    """
    flagged = losses < delta
    measures = {
        "loss_aligned": losses[aligned],
        "loss_other": losses[~aligned],
        "loss_all": losses,
        "threshold": delta,
        "precision": aligned[flagged],
        "recall": flagged[aligned],
        "other_flagged": flagged[~aligned],
        "base_rate": aligned,
    }
    return {name: values.double().mean().item() for name, values in measures.items()}
