"""EVIL's Eq. 2: tell the domains apart with the pruned weights, and see which of them respond."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from data_prep.support.errors import InputError
from evil_lib.devices import send
from evil_lib.networks.batch_norm import batch_statistics
from evil_lib.networks.masked import Masked

HEAD_STEPS = 30
HEAD_DECAY = 0.01
THREAD_POOLS = ThreadpoolController()


class Exploration(NamedTuple):
    gradients: dict[str, Tensor]  # of Eq. 2's loss, by weight name; zero at kept weights
    head_accuracy: float  # on samples that the head was not fitted to


@torch.enable_grad()
def explore_variant(
    featurizer: Masked, fitting: tuple[Tensor, Tensor], held_out: tuple[Tensor, Tensor]
) -> Exploration:
    """Fit the head g on one batch of (images, domains), and take Eq. 2's gradient on another.

    The stored BatchNorm statistics describe the kept subnetwork, and under them the pruned one's features
    are almost constant. So this pass normalises by its own batch. It changes nothing in `featurizer`.

    >>> from torch import nn
    >>> net = Masked(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)))
    >>> net.set_masks({"1.weight": torch.tensor([[True, False]])})
    >>> batch = torch.rand(8, 2), torch.arange(8) % 2
    >>> explore_variant(net, batch, batch).gradients["1.weight"].ne(0).tolist()
    [[False, True]]
    """
    if not featurizer.masks:
        raise InputError(
            "Eq. 2 runs through the pruned weights, and there are none yet: call set_masks first."
        )
    variant = {name: ~mask for name, mask in featurizer.masks.items()}

    def features(images: Tensor) -> Tensor:
        return featurizer.call_under(variant, images).flatten(1)

    images, domains = held_out
    with batch_statistics(featurizer):
        with torch.no_grad():
            fitted_on = features(fitting[0])
        head = fit_head(fitted_on, fitting[1], int(max(fitting[1].max(), domains.max())) + 1)
        logits = head(features(images))
        weights = [featurizer.module.get_parameter(name) for name in variant]
        gradients = torch.autograd.grad(cross_entropy(logits, domains), weights, materialize_grads=True)
    accuracy = (logits.argmax(1) == domains).cpu().double().mean().item()
    return Exploration(dict(zip(variant, gradients, strict=True)), accuracy)


def fit_head(features: Tensor, targets: Tensor, count: int) -> Callable[[Tensor], Tensor]:
    """Logistic regression with weight decay, on centred features of unit mean variance."""
    centre = features.mean(0)
    scale = (features - centre).square().mean().sqrt().clamp_min(1e-12)
    inputs = (features - centre) / scale
    # The solution lies in the span of the samples, which are often far fewer than the features.
    energies, directions = torch.linalg.eigh((inputs @ inputs.T).cpu().double())
    spanned = energies > 1e-6 * energies.max()
    directions, lengths = directions[:, spanned], energies[spanned].sqrt()
    within, bias = _logistic_regression(directions * lengths, targets.cpu(), count)
    weight = inputs.T @ send(directions / lengths @ within, inputs)
    return lambda new: (new - centre) / scale @ weight + send(bias, weight)


def _logistic_regression(inputs: Tensor, targets: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """By SciPy's L-BFGS: on a problem this small, torch's spends its time in Python."""
    samples, wanted = np.c_[inputs.numpy(), np.ones(len(inputs))], one_hot(targets, count).numpy()
    decay = np.r_[np.full(inputs.shape[1], HEAD_DECAY), 0][:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weight = flat.reshape(-1, count)
        log_chances = log_softmax(samples @ weight, axis=1)
        loss = (decay * weight**2).sum() - (wanted * log_chances).sum() / len(samples)
        gradient = 2 * decay * weight + samples.T @ (np.exp(log_chances) - wanted) / len(samples)
        return loss, gradient.ravel()

    start = np.zeros(samples.shape[1] * count)
    # Once woken, SciPy's threads would spin for several training steps, on the cores that those need.
    with THREAD_POOLS.limit(limits=1, user_api="blas"):
        found = minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": HEAD_STEPS}
        )
    solution = torch.from_numpy(found.x).reshape(-1, count)
    return solution[:-1], solution[-1]
