"""What a part may see and do between two steps."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evil_lib.networks.network import Network
from evil_lib.training.batches import Batch, TrainingSet
from evil_lib.training.timeline import Timeline


class TrainerView(NamedTuple):
    step: int  # steps taken so far
    seed: int
    device: torch.device
    timeline: Timeline
    network: Network
    parts: Sequence[nn.Module]
    data: TrainingSet
    optimizer: torch.optim.Optimizer  # the network's
    # Of the training loss on another batch, without any effect on the run.
    gradients: Callable[[Batch, Mapping[str, nn.Parameter]], dict[str, Tensor]]
    validation_loss: Callable[[], float]  # on held-out images of the training domains
    check_finite: Callable[[], None]  # raises if training has diverged
    record: Callable[..., None]  # an event's name, and its numbers by name, for `Run.events`
    reset_optimizer: Callable[[], None]
    rewind: Callable[[], None]  # for a part with stages: the network as it was before the first step
