"""Pruning a gated network to one fixed set of channels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from data_prep.support.errors import InputError
from evil_lib.networks.batch_norm import evaluating
from evil_lib.networks.gates import Gate, gates_of
from evil_lib.networks.network import Network

MOST_SHORTFALL = 0.05  # in sparsity, when even one channel a gate removes too few weights


@torch.no_grad()
def saliency(network: Network, batches: Iterable[Tensor]) -> list[Tensor]:
    """For each gate, every channel's mean absolute response after gating, over the images."""
    gates = gates_of(network)
    totals: dict[Gate, Any] = dict.fromkeys(gates, 0.0)

    def add(gate: Gate, _: object, maps: Tensor) -> None:
        responses = maps.movedim(gate.channel_axis, 1).abs().mean((2, 3))
        totals[gate] += responses.cpu().sum(0, dtype=torch.float64)

    count = 0
    with evaluating(network), ExitStack() as hooks:
        for gate in gates:
            hooks.enter_context(gate.register_forward_hook(add))
        for images in batches:
            network(images)
            count += len(images)
    return [(totals[gate] / count).float() for gate in gates]


def channel_counts(network: Network, sparsity: float) -> list[int]:
    """Channels to keep at each gate: one share for all, chosen to come nearest `sparsity` in weights."""
    gates = gates_of(network)
    sizes = {name: weight.numel() for name, weight in network.featurizer.prunable().items()}

    def density(counts: Sequence[int]) -> float:
        shares: dict[str, float] = defaultdict(lambda: 1.0)
        for gate, count in zip(gates, counts, strict=True):
            for layer in (*gate.link.makers, gate.link.user):
                shares[f"{layer}.weight"] *= count / len(gate.kept)
        return sum(size * shares[name] for name, size in sizes.items()) / sum(sizes.values())

    widths = [len(gate.kept) for gate in gates]
    widest = max(widths)
    candidates = [[max(1, round(width * n / widest)) for width in widths] for n in range(widest, 0, -1)]
    if (most := 1 - density(candidates[-1])) < sparsity - MOST_SHORTFALL:
        raise InputError(
            f"This network's gates can remove {most:.0%} of its weights. Lower sparsity={sparsity}."
        )
    return min(candidates, key=lambda counts: abs(density(counts) - (1 - sparsity)))


def keep_channels(network: Network, saliencies: Sequence[Tensor], counts: Sequence[int]) -> None:
    """Close the gates of all but the most salient channels, and mask the weights into and out of them."""
    weights, masks = network.featurizer.prunable(), {}  # type: ignore[var-annotated]

    def mask(layer: str | None, kept: Tensor) -> None:
        if (name := f"{layer}.weight") in weights:
            before = masks.get(name, torch.ones(weights[name].shape, dtype=torch.bool, device=kept.device))
            masks[name] = before & kept.reshape(*kept.shape, *[1] * (before.ndim - 2))

    for gate, scores, count in zip(gates_of(network), saliencies, counts, strict=True):
        gate.kept = torch.zeros_like(gate.kept)
        gate.kept[scores.argsort(descending=True, stable=True)[:count]] = True
        for maker in gate.link.makers:
            mask(maker, gate.kept[:, None])
        if (user := weights.get(f"{gate.link.user}.weight")) is not None:
            by_group = gate.kept.reshape(-1, user.shape[1])
            mask(gate.link.user, by_group.repeat_interleave(len(user) // len(by_group), dim=0))
    network.featurizer.set_masks(masks)
