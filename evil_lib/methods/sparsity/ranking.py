"""Choosing weights by rank, within each layer or across all of them."""

from collections.abc import Callable, Mapping
from typing import Literal

import torch
from torch import Tensor

from data_prep.support.options import convert
from evil_lib.networks.masked import Masks

Ranking = Literal["layer", "global"]


def smallest(scores: Tensor, among: Tensor, count: int) -> Tensor:
    """Positions of exactly `count` of `among` with the smallest scores. Ties go to the earlier position."""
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


def choose(rule: Callable[..., Tensor], ranking: str, *inputs: Mapping[str, Tensor]) -> Masks:
    """Apply `rule`, from flat tensors to a flat mask, to each layer alone or to all layers as one."""
    layers = inputs[0]
    per_layer = convert("ranking", ranking, Ranking) == "layer"
    masks = {}
    for pool in [[name] for name in layers] if per_layer else [list(layers)]:
        mask = rule(*(torch.cat([tensors[name].flatten() for name in pool]) for tensors in inputs))
        for name, piece in zip(pool, mask.split([layers[name].numel() for name in pool]), strict=True):
            masks[name] = piece.reshape(layers[name].shape).clone()
    return masks
