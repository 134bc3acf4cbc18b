"""EVIL's mathematics (Huang et al.): the first mask, Eq. 2's gradients and Eq. 3's swap, for any module."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from data_prep.support.errors import InputError
from data_prep.support.options import Share, ShareBelowOne, convert
from evil_lib.devices import send
from evil_lib.networks.batch_norm import batch_statistics
from evil_lib.networks.masked import Masked, Masks, gradients_by_name

Ranking = Literal["layer", "global"]
HEAD_STEPS, HEAD_DECAY = 30, 0.01
_thread_pools = cache(ThreadpoolController)


def reject_and_recall(kept: Tensor, task_gradient: Tensor, domain_gradient: Tensor, share: float) -> Tensor:
    """Returns the mask after Eq. 3, on flat tensors. As many come back as go, so the density stays."""
    pruned = ~kept
    count = min(int(share * int(kept.sum())), int(pruned.sum()))
    reject = smallest(task_gradient.abs(), among=kept, count=count)
    recall = smallest(domain_gradient.abs(), among=pruned, count=count)
    mask = kept.clone()
    mask[reject] = False
    mask[recall] = True
    return mask


def swap(
    masks: Mapping[str, Tensor],
    task_gradients: Mapping[str, Tensor],
    domain_gradients: Mapping[str, Tensor],
    share: float,
    ranking: str = "layer",
) -> Masks:
    """Returns the masks after Eq. 3, ranked within each layer or, with `ranking="global"`, across all.

    >>> import torch
    >>> from evil_lib.sparsity import swap
    >>> masks = {"w": torch.tensor([True, True, False, False])}
    >>> task, domain = {"w": torch.tensor([0.1, -3, 0, 0])}, {"w": torch.tensor([0, 0, -2, 0.5])}
    >>> swap(masks, task, domain, share=0.5)
    {'w': tensor([False,  True, False,  True])}
    """
    for kind, gradients in (("task", task_gradients), ("domain", domain_gradients)):
        for name, mask in masks.items():
            gradient = gradients.get(name)
            if gradient is None or gradient.shape != mask.shape or gradient.isnan().any():
                raise InputError(f"The {kind} gradient of {name} is missing, has the wrong shape or is NaN.")
    rule = partial(reject_and_recall, share=convert("share", share, Share))
    return choose(rule, ranking, masks, task_gradients, domain_gradients)


def swap_share(step: int, alpha: float, steps: int) -> float:
    """Returns S(t, α, T), the share of kept weights to exchange. It falls from α to 0 on a cosine.

    >>> from evil_lib.sparsity import swap_share
    >>> [round(swap_share(step, 0.2, 100), 2) for step in (0, 50, 100)]
    [0.2, 0.1, 0.0]
    """
    return alpha / 2 * (1 + math.cos(min(step, steps) * math.pi / steps))


class Exploration(NamedTuple):
    """What Eq. 2 found."""

    gradients: dict[str, Tensor]  # of Eq. 2's loss, by weight name; zero at kept weights
    head_accuracy: float  # on samples that the head was not fitted to


@torch.enable_grad()
def explore_variant(
    featurizer: Masked, fitting: tuple[Tensor, Tensor], held_out: tuple[Tensor, Tensor]
) -> Exploration:
    """Returns Eq. 2's gradients: how much each pruned weight would help to tell the domains apart.

    The variant subnetwork is the pruned weights alone. A domain head is fitted to its features on one batch
    of (images, domains), and the gradient of that head's loss is taken on another. The pruned weights are
    never trained: their gradient is only a score.

    The stored BatchNorm statistics describe the kept subnetwork, and under them the pruned one's features
    are almost constant. So this pass normalises by its own batch. It changes nothing in `featurizer`.

    >>> import torch
    >>> from torch import nn
    >>> from evil_lib.sparsity import Masked, explore_variant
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
        weights = {name: featurizer.module.get_parameter(name) for name in variant}
        gradients = gradients_by_name(cross_entropy(logits, domains), weights)
    accuracy = (logits.argmax(1) == domains).cpu().double().mean().item()
    return Exploration(gradients, accuracy)


def first_masks(scores: Mapping[str, Tensor], sparsity: float, ranking: str = "layer") -> Masks:
    """Returns masks that prune the share `sparsity` of the weights, those of the smallest absolute scores.

    With the weights as their own scores, this is magnitude pruning.

    >>> import torch
    >>> from evil_lib.sparsity import first_masks
    >>> first_masks({"w": torch.tensor([0.1, -2.0, 0.5, 1.0])}, sparsity=0.5)
    {'w': tensor([False,  True, False,  True])}
    """
    sparsity = convert("sparsity", sparsity, ShareBelowOne)
    if not scores:
        raise InputError(
            "There is nothing to prune: the first layer stays dense, so a module needs two or more."
        )

    def keep_largest(score: Tensor) -> Tensor:
        mask = torch.ones_like(score, dtype=torch.bool)
        count = round(sparsity * len(score))
        if count == len(score):
            raise InputError(f"sparsity={sparsity} would prune all {count} weights of a layer. Lower it.")
        mask[smallest(score.detach().abs(), mask, count)] = False
        return mask

    return choose(keep_largest, ranking, scores)


def settle_moments(
    optimizer: torch.optim.Optimizer, featurizer: Masked, before: Mapping[str, Tensor]
) -> None:
    """Gives the weights that came back since the masks `before` no momentum, and a typical step size.

    Adam's second moment decays while a weight is pruned, but its bias correction counts steps for the whole
    tensor, so a recalled weight would leap by several learning rates a step. It takes the mean second
    moment of the weights that its layer had kept.

    >>> import torch
    >>> from torch import nn
    >>> from evil_lib.sparsity import Masked, settle_moments
    >>> net = Masked(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)))
    >>> net.set_masks({"1.weight": torch.tensor([[True, False]])})
    >>> optimizer = torch.optim.Adam(net.parameters())
    >>> net(torch.ones(1, 2)).backward()
    >>> _, before = optimizer.step(), net.masks
    >>> net.set_masks({"1.weight": torch.tensor([[True, True]])})
    >>> settle_moments(optimizer, net, before)
    >>> kept, recalled = optimizer.state[net.module[1].weight]["exp_avg_sq"][0]
    >>> bool(recalled == kept)
    True
    """
    for name, mask in featurizer.masks.items():
        recalled = mask & ~before[name]
        state = optimizer.state.get(featurizer.module.get_parameter(name), {})
        for key in ("exp_avg", "momentum_buffer"):
            if state.get(key) is not None:
                state[key][recalled] = 0
        if "exp_avg_sq" in state and before[name].any():
            state["exp_avg_sq"][recalled] = state["exp_avg_sq"][before[name]].mean()


def choose(rule: Callable[..., Tensor], ranking: str, *inputs: Mapping[str, Tensor]) -> Masks:
    """Returns the masks that `rule` makes of flat tensors: for each layer alone, or for all layers as one."""
    layers = inputs[0]
    per_layer = convert("ranking", ranking, Ranking) == "layer"
    masks = {}
    pools = [[name] for name in layers] if per_layer else [list(layers)]
    for pool in pools:
        mask = rule(*(torch.cat([tensors[name].flatten() for name in pool]) for tensors in inputs))
        for name, piece in zip(pool, mask.split([layers[name].numel() for name in pool]), strict=True):
            masks[name] = piece.reshape(layers[name].shape).clone()
    return masks


def smallest(scores: Tensor, among: Tensor, count: int) -> Tensor:
    """Returns the positions of the `count` smallest scores within `among`. Ties go to the earlier one."""
    if scores.is_cuda:  # there `nonzero` would wait for the device, and `kthvalue` would use little of it
        return smallest_by_sorting(scores, among, count)
    candidates = torch.nonzero(among)[:, 0]
    if count == 0:
        return candidates[:0]
    values = scores[candidates]
    last = values.kthvalue(count).values  # far faster than sorting millions of them
    below = candidates[values < last]
    return torch.cat([below, candidates[values == last][: count - len(below)]])


def smallest_by_sorting(scores: Tensor, among: Tensor, count: int) -> Tensor:
    finite = scores.clamp_max(torch.finfo(scores.dtype).max)
    return finite.where(among, torch.inf).argsort(stable=True)[:count]


def fit_head(features: Tensor, targets: Tensor, count: int) -> Callable[[Tensor], Tensor]:
    """Returns a domain head: a function from features to logits, fitted by logistic regression.

    It has weight decay, and works on centred features of unit mean variance.

    >>> import torch
    >>> from evil_lib.sparsity import fit_head
    >>> features = torch.tensor([[0.0], [1.0], [4.0], [5.0]])
    >>> fit_head(features, torch.tensor([0, 0, 1, 1]), count=2)(features).argmax(1).tolist()
    [0, 0, 1, 1]
    """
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
    """Returns weights and biases by SciPy's L-BFGS. On so small a problem, torch's is mostly overhead."""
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
    with _thread_pools().limit(limits=1, user_api="blas"):
        found = minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": HEAD_STEPS}
        )
    solution = torch.from_numpy(found.x).reshape(-1, count)
    return solution[:-1], solution[-1]
