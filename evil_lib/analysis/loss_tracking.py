"""SFP's Eq. 9, and its Figs. 2 and 4: does a low loss mark the bias-aligned samples?"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from data_prep.support.errors import InputError
from data_prep.support.options import Options, Share, option
from evil_lib.analysis.snapshot import as_column, snapshot
from evil_lib.devices import true_float32
from evil_lib.networks.batch_norm import batch_statistics


@dataclass(frozen=True)
class ThresholdOptions(Options):
    prior: Share = option(0.8, "Declared share of bias-aligned samples, p_i in Eq. 9")
    sigma: Share = option(0.0, "Declared overlap of the two groups' features, σ in Eq. 9")


def threshold(mean_loss: Tensor, prior: float, sigma: float) -> Tensor:
    """Eq. 9: Δ = |mean loss - p_o (p_i - p_o)(1 - σ)|, with p_i = `prior` and p_o = 1 - p_i."""
    p_i, p_o = prior, 1 - prior
    return (mean_loss - p_o * (p_i - p_o) * (1 - sigma)).abs()


@true_float32()
def loss_split(
    model: nn.Module, inputs: Tensor, labels: Tensor, aligned: Tensor, prior: float = 0.8, sigma: float = 0.0
) -> dict[str, float]:
    """The mean loss of bias-aligned samples and of the others, and how well Eq. 9 tells them apart.

    The batch is normalised by its own statistics, as in the training step where SFP flags samples, and its
    own mean loss goes into Eq. 9. A mean over no samples is NaN.

    >>> model, inputs = nn.Linear(1, 2, bias=False), torch.ones(2, 1)
    >>> _ = nn.init.zeros_(model.weight)
    >>> found = loss_split(model, inputs, torch.tensor([0, 1]), aligned=torch.tensor([True, False]))
    >>> round(found["loss_all"], 3), round(found["threshold"], 3)
    (0.693, 0.573)
    """
    view, declared = snapshot(model, inputs, labels), ThresholdOptions(prior, sigma)
    if aligned.dtype != torch.bool or (aligned := as_column(aligned)).shape != view.labels.shape:
        raise InputError("`aligned` must hold one boolean a sample.")
    with torch.no_grad(), batch_statistics(view.model):
        losses = cross_entropy(view.model(view.inputs), view.labels, reduction="none").cpu()
    return score_threshold(losses, aligned.cpu(), threshold(losses.mean(), declared.prior, declared.sigma))


def score_threshold(losses: Tensor, aligned: Tensor, delta: Tensor) -> dict[str, float]:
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
