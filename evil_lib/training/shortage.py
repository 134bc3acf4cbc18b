"""Saying which option to lower when a run needs more memory than there is."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from data_prep.support.errors import memory_errors, require_memory
from evil_lib.networks.batch_norm import evaluating
from evil_lib.networks.catalogue import built_in, is_built_in
from evil_lib.networks.network import Network
from evil_lib.training.options import RunOptions

SIZES = ("batch_size", "width", "image_size", "arm_width", "score_samples", "probe_samples")


def explained(config: Mapping[str, Any]) -> AbstractContextManager[None]:
    unused = {"width": not is_built_in(config["network"]), "probe_samples": not config["probes"]}
    sizes = [f"{name}={config[name]}" for name in SIZES if config.get(name) and not unused.get(name)]
    return memory_errors(
        f"There is not enough memory to train {config['network']}. "
        f"Choose a smaller network, or lower one of: {', '.join(sizes)}."
    )


def check_weights(options: RunOptions, image_shape: Sequence[int]) -> None:
    if is_built_in(options.network):
        with torch.device("meta"):
            require_memory(
                sum(w.nbytes for w in built_in(options.network, options.width, image_shape).parameters())
            )


def check_step(network: Network, images: int) -> None:
    """A CPU holds at least the weights, their gradients, a moment, and what the backward pass needs."""
    saved: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        return saved.setdefault(tensor.untyped_storage().data_ptr(), tensor.detach())

    def held(count: int) -> int:
        saved.clear()
        with evaluating(network), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network(next(network.parameters()).new_zeros(count, *network.image_shape))
        return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())

    require_memory(
        3 * sum(weight.nbytes for weight in network.parameters()) + images * max(0, held(2) - held(1))
    )
