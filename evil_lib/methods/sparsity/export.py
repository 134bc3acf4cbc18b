"""SFP's network without its pruned channels: physically smaller, with the same predictions."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from data_prep.support.errors import InputError
from evil_lib.networks.gates import Gate, gates_of
from evil_lib.networks.links import is_depthwise
from evil_lib.networks.masked import zero_pruned
from evil_lib.networks.network import Network
from evil_lib.randomness import stream

TOLERANCE = 1e-3


@torch.no_grad()
def export(model: Network) -> Network:
    """A copy for prediction, with no masks and without the channels that its gates have closed.

    A residual network loses only channels inside its blocks. Weights that another method pruned one by
    one become zeros, which makes nothing faster.

    >>> import data_prep, evil_lib
    >>> run = evil_lib.train(data_prep.load("full-colored-mnist", digits="sample"), "sfp", steps=4, width=4)
    >>> [each.head.in_features for each in (run.model, export(run.model))]
    [784, 539]
    """
    if not isinstance(model, Network):
        raise InputError(
            f"export takes a run's model, as in export(run.model), not a {type(model).__name__}."
        )
    small = without_masks(model)
    images = torch.rand(4, *model.image_shape, generator=stream("export")).to(next(small.parameters()))
    expected, order = _run_in_order(small, images)
    for gate in (gate for gate in gates_of(small) if not gate.kept.all()):
        _remove_channels(small, gate, order)
    small.to(memory_format=torch.channels_last)
    if not agree(small(images), expected):
        raise InputError("This network mixes its channels in a way that export cannot follow. Use run.model.")
    return small


def without_masks(model: Network) -> Network:
    """A copy for prediction, in which the pruned weights are zeros."""
    folded = copy.deepcopy(model).eval()
    zero_pruned(folded.featurizer)
    folded.featurizer.set_masks({})
    return folded


def agree(logits: Tensor, expected: Tensor) -> bool:
    """But for rounding."""
    return torch.allclose(logits, expected, rtol=TOLERANCE, atol=TOLERANCE * float(expected.abs().max()))


def _run_in_order(network: Network, images: Tensor) -> tuple[Tensor, list[nn.Module]]:
    """The logits, and the gates and the layers that hold tensors, in the order in which they finish."""
    order: list[nn.Module] = []
    scorers = {layer for gate in gates_of(network) for layer in gate.score.modules()}
    hooks = [
        layer.register_forward_hook(lambda layer, *_: order.append(layer))
        for layer in network.modules()
        if layer not in scorers and [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
    ]
    logits = network(images)
    for hook in hooks:
        hook.remove()
    return logits, order


def _remove_channels(network: Network, gate: Gate, order: list[nn.Module]) -> None:
    module, kept = network.featurizer.module, torch.nonzero(gate.kept)[:, 0]
    if gate.link.user is None:  # the head, which sees each channel at one or more places
        places = gate.kept.repeat_interleave(network.feature_count // len(gate.kept)).nonzero()[:, 0]
        for linear in (layer for layer in network.head.modules() if isinstance(layer, nn.Linear)):
            _keep_inputs(linear, places)
        network.feature_count = len(places)
    elif _is_plain(user := module.get_submodule(gate.link.user)):
        _keep_inputs(user, kept)
    else:
        return
    maker = module.get_submodule(gate.link.makers[0])
    between = order[order.index(maker) + 1 : order.index(gate)]
    if _is_plain(maker) and all(
        isinstance(layer, nn.BatchNorm2d) or is_depthwise(layer) for layer in between
    ):
        for layer in (maker, *between):
            _keep_outputs(layer, kept)
    else:  # GroupNorm, say, needs the closed channels too, so they are dropped only at the gate
        gate.picked = kept
    _keep_inputs(gate.score[0], kept)
    _keep_outputs(gate.score[2], kept)
    gate.kept, gate.active = gate.kept[kept], min(gate.active, len(kept))


def _is_plain(layer: nn.Module) -> bool:
    return type(layer) in (nn.Conv2d, nn.Linear) and getattr(layer, "groups", 1) == 1


def _keep_inputs(layer: Any, kept: Tensor) -> None:
    layer.weight.data = layer.weight.data[:, kept]
    setattr(layer, "in_features" if isinstance(layer, nn.Linear) else "in_channels", len(kept))


def _keep_outputs(layer: Any, kept: Tensor) -> None:
    sizes = ["out_features", "out_channels", "num_features", *["in_channels", "groups"] * is_depthwise(layer)]
    for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False)):
        if tensor.ndim:
            tensor.data = tensor.data[kept]
    for size in (size for size in sizes if hasattr(layer, size)):
        setattr(layer, size, len(kept))
