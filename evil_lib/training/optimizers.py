"""The network's optimiser, and an Adam for each part that has parameters of its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from evil_lib.networks.network import Network
from evil_lib.training.options import MachineOptions, RunOptions, Timeline
from evil_lib.training.parts import Objective, Part


class Optimizers:
    def __init__(
        self,
        network: Network,
        parts: Sequence[Part],
        options: RunOptions,
        timeline: Timeline,
        machine: MachineOptions,
    ) -> None:
        self.options, self.timeline = options, timeline
        self.featurizer, self.weights = network.featurizer, list(network.parameters())
        self.owners = [part for part in parts if part.own_parameters()]
        self.fused = self.weights[0].is_cpu or machine.fused or machine.graph
        (betas,) = (part.adam_betas for part in parts if isinstance(part, Objective))
        shared: dict[str, Any] = {"lr": options.lr, "fused": self.fused or None}
        adam: dict[str, Any] = shared | {"betas": betas}
        decay = 0.0 if options.clip else options.weight_decay  # `clip` adds it, so that it is clipped too
        self.main: torch.optim.Optimizer = (
            torch.optim.Adam(self.weights, weight_decay=decay, **adam)
            if options.optimizer == "adam"
            else torch.optim.SGD(self.weights, momentum=0.9, weight_decay=decay, **shared)
        )
        self.all = [self.main, *(torch.optim.Adam(part.own_parameters(), **adam) for part in self.owners)]

    def rates(self, step: int) -> list[float]:
        """Returns each optimiser's learning rate at that step."""
        lr = self.options.learning_rate(self.timeline.clock(step))
        return [lr, *(part.own_learning_rate(lr * self.options.adam_share) for part in self.owners)]

    def step(self, rates: Tensor | Sequence[float]) -> None:
        for number, optimizer in enumerate(self.all):
            optimizer.param_groups[0]["lr"] = rates[number]
            optimizer.step()

    @torch.no_grad()
    def clip(self) -> None:
        """With the option `clip`, adds the L2 penalty's gradient and shortens the whole to that norm."""
        if not self.options.clip:
            return
        gradients = {weight: weight.grad for weight in self.weights if weight.grad is not None}
        if gradients and (decay := self.options.weight_decay):
            # A pruned weight does not move, so it must not use up any of the norm.
            masks = self.featurizer.fixed_masks()
            kept = [weight * masks[weight] if weight in masks else weight for weight in gradients]
            torch._foreach_add_(list(gradients.values()), kept, alpha=decay)
        every = [weight for optimizer in self.all for weight in optimizer.param_groups[0]["params"]]
        torch.nn.utils.clip_grad_norm_(every, self.options.clip)

    @contextmanager
    def capturable(self) -> Iterator[None]:
        """A fused optimiser can always be recorded, but wants this flag set while it is, and only then."""
        groups = [optimizer.param_groups[0] for optimizer in self.all]
        for group in groups:
            group["capturable"] = True
        try:
            yield
        finally:
            for group in groups:
                group["capturable"] = False

    def reset(self) -> None:
        """Sets their state to a fresh optimiser's zeros: in place, where a recorded step expects it."""
        for optimizer in self.all:
            for state in optimizer.state.values():
                for moment in state.values():
                    moment.zero_()
