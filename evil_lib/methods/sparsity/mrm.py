"""Modular risk minimisation (Zhang et al., 2021): train, search for a subnetwork, and retrain it.

The search learns a logit for each frozen weight, under a penalty on the logits' sum. Each stage has
schedules of its own, but an objective's state, such as DRO's weights, carries over. The original keeps the
weights with positive logits. We keep the highest, so that the density is the stated one, and the mask may
then hold weights that the search had dropped.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from data_prep.support.errors import InputError
from data_prep.support.options import Options, Positive, ShareBelowOne, Weight, option
from evil_lib.methods.sparsity.learned_mask import LearnedMask, logistic_noise
from evil_lib.networks.network import Network
from evil_lib.training.parts import ForwardOutput
from evil_lib.training.view import TrainerView


@dataclass(frozen=True)
class MRMOptions(Options):
    sparsity: ShareBelowOne = option(0.6, "Share of prunable weights removed")
    search_at: ShareBelowOne = option(0.25, "Share of the run trained densely")
    rewind_at: ShareBelowOne = option(0.4, "Share of the run after which the subnetwork is retrained")
    mrm_weight: Weight = option(1e-5, "Weight of the penalty on the sum of the logits", search=(1e-7, 1e-4))
    mrm_lr: Positive = option(0.1, "Learning rate of the logits")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.search_at >= self.rewind_at:
            raise InputError(f"search_at={self.search_at} must come before rewind_at={self.rewind_at}.")


class MRM(LearnedMask):
    """Trains densely, learns a mask over the frozen weights, and retrains under it from the first weights."""

    options_class = MRMOptions
    first_score, even_score = math.log(0.9 / 0.1), 0.0

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        self.stage_starts = int(self.options.search_at * self.steps), self.settled_at()

    def settled_at(self) -> int:
        return int(self.options.rewind_at * self.steps)

    def own_learning_rate(self, lr: float) -> float:
        return self.options.mrm_lr

    def moves(self, weights: list[nn.Parameter], step: int) -> list[nn.Parameter]:
        return self.own_parameters() if step in range(*self.stage_starts) else weights

    def sample(self, score: Tensor, step: int) -> Tensor:
        """Zeros and ones, with the gradient of the Gumbel-sigmoid."""
        soft = (score + logistic_noise(score)).sigmoid()
        return (soft > 0.5) + (soft - soft.detach())

    def before_step(self, trainer: TrainerView) -> None:
        if trainer.step in range(*self.stage_starts):
            self.search(trainer)
        elif trainer.step == self.settled_at():
            masks = self.final_masks(trainer.network)
            trainer.rewind()
            self.fix(trainer, masks)

    def loss(self, forward: ForwardOutput, step: int) -> Tensor | float:
        if self.draw_masks is None:
            return 0.0
        return self.options.mrm_weight * torch.stack([score.sum() for score in self.scores]).sum()
