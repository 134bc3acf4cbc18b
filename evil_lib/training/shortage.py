"""Saying which option to lower when a run needs more memory than there is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch import Tensor

from data_prep.support.errors import InputError
from evil_lib.networks.batch_norm import evaluating
from evil_lib.networks.catalogue import built_in, is_built_in
from evil_lib.networks.network import Network
from evil_lib.training.options import RunOptions

SIZES = ("batch_size", "width", "image_size", "arm_width", "score_samples", "probe_samples")
OUT_OF_MEMORY = re.compile("out of memory|allocate memory|not enough memory|bad_alloc")


@contextmanager
def explained(config: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        unused = {"width": not is_built_in(config["network"]), "probe_samples": not config["probes"]}
        sizes = [f"{name}={config[name]}" for name in SIZES if config.get(name) and not unused.get(name)]
        raise InputError(
            f"There is not enough memory to train {config['network']}. "
            f"Choose a smaller network, or lower one of: {', '.join(sizes)}."
        ) from error


# A system may promise memory that it lacks, and kill the process later. These two look before that.


def check_weights(options: RunOptions, image_shape: Sequence[int]) -> None:
    if is_built_in(options.network):
        with torch.device("meta"):
            _claim(sum(w.nbytes for w in built_in(options.network, options.width, image_shape).parameters()))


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

    _claim(3 * sum(weight.nbytes for weight in network.parameters()) + images * (held(2) - held(1)))


def _claim(size: int) -> None:
    if size > psutil.virtual_memory().total:
        raise MemoryError
