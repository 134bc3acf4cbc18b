"""Empirical risk minimisation, and the base of objectives that add a scheduled penalty to it.

A penalty whose full weight is below 1 has that weight from the start. The optimiser begins afresh when the
weight rises.
"""

import torch
from torch import Tensor

from evil_lib.training.parts import ForwardOutput, Objective
from evil_lib.training.view import TrainerView


class ERM(Objective):
    """The mean cross-entropy (EVIL's Eq. 1)."""

    static = True


class Penalised(Objective):
    """EVIL's Eq. 4 on DomainBed's schedule: the penalty has weight 1, then its full weight."""

    least_domains = 2

    def penalty(self, forward: ForwardOutput) -> Tensor:
        raise NotImplementedError

    def schedule(self) -> tuple[float, float]:
        """The share of the run after which the full weight applies, and that weight."""
        raise NotImplementedError

    def loss(self, forward: ForwardOutput, step: Tensor | int) -> Tensor:
        (start, weight), penalty = self.schedule(), self.penalty(forward)
        full = torch.as_tensor(step) >= round(start * self.steps)
        return forward.losses.mean() + torch.where(full, weight * penalty, min(1.0, weight) * penalty)

    def before_step(self, trainer: TrainerView) -> None:
        (start, weight), timeline = self.schedule(), trainer.timeline

        def full(step: int) -> bool:
            return step >= timeline.warmup_steps and timeline.clock(step) >= round(start * self.steps)

        # Adam's moments belong to the old scale of the loss.
        if weight > 1 and full(trainer.step) and not full(trainer.step - 1):
            trainer.reset_optimizer()
