"""Control over BatchNorm's stored statistics."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def throwaway_buffers(module: nn.Module) -> Iterator[None]:
    """Passes in here write their BatchNorm statistics to copies, which are then dropped."""
    originals = [
        (layer, name, buffer)
        for layer in module.modules()
        for name, buffer in layer.named_buffers(recurse=False)
    ]
    for layer, name, buffer in originals:
        setattr(layer, name, buffer.clone())
    try:
        yield
    finally:
        for layer, name, buffer in originals:
            setattr(layer, name, buffer)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Passes in here are in evaluation mode, and so use the stored statistics."""
    was_training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(was_training)


@contextmanager
def batch_statistics(module: nn.Module) -> Iterator[None]:
    """Passes in here normalise by their own batch, without dropout, and leave the module as it was."""
    modes = {layer: layer.training for layer in module.modules()}
    for layer in modes:
        layer.training = isinstance(layer, nn.modules.batchnorm._BatchNorm)
    try:
        with throwaway_buffers(module):
            yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


@torch.no_grad()
def measure_statistics(module: nn.Module, batches: Iterable[Tensor]) -> None:
    """Replaces the statistics that are not frozen by their plain mean over the batches."""
    momenta = {
        layer: layer.momentum
        for layer in module.modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.training
    }
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    if momenta:
        for images in batches:
            module(images)
    for layer, momentum in momenta.items():
        layer.momentum = momentum
