"""Empirical risk minimisation, and the base of objectives that add a scheduled penalty to it."""

from typing import TYPE_CHECKING

from torch import Tensor

from evil_lib.training.parts import ForwardOutput, Objective

if TYPE_CHECKING:
    from evil_lib.training.trainer import Trainer


class ERM(Objective):
    """The mean cross-entropy (EVIL's Eq. 1)."""


class Penalised(Objective):
    """EVIL's Eq. 4 on DomainBed's schedule: the penalty has weight 1, then its full weight."""

    least_domains = 2

    def penalty(self, forward: ForwardOutput) -> Tensor:
        raise NotImplementedError

    def schedule(self) -> tuple[float, float]:
        """The share of the run after which the full weight applies, and that weight."""
        raise NotImplementedError

    def weight(self, step: int) -> float:
        start, weight = self.schedule()
        return weight if step >= round(start * self.steps) else min(1.0, weight)

    def loss(self, forward: ForwardOutput, step: int) -> Tensor:
        return forward.losses.mean() + self.weight(step) * self.penalty(forward)

    def before_step(self, trainer: "Trainer") -> None:
        def raised(step: int) -> bool:
            return step >= trainer.warmup_steps and self.weight(trainer.clock(step)) > 1

        # Adam's moments belong to the old scale of the loss.
        if raised(trainer.step) and not raised(trainer.step - 1):
            trainer.reset_optimizer()
