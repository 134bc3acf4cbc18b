"""SparseIRM (Zhou et al., 2022): keep-probabilities learned with the weights, under one global budget.

The run starts dense, then trains on soft samples of the mask while the budget shrinks, and ends by
fine-tuning the likeliest weights. The default `probability_pace` is the authors' learning rate of 0.006 at
their 1,500 steps. Their code samples to the end, and tests one drawn mask.
"""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from data_prep.support.options import Positive, ShareBelowOne, option
from evil_lib.methods.sparsity.first_mask import first_masks
from evil_lib.methods.sparsity.learned_mask import LearnedMask, logistic_noise
from evil_lib.training.view import TrainerView

SHRINK_FROM, SHRINK_UNTIL, FIX_AT = 0.28, 0.6, 0.8  # shares of the run
LAST_TEMPERATURE, EPSILON, BISECTIONS = 0.03, 1e-6, 30
DOUBT = 0.05  # of a start by magnitude; at exactly 0 and 1 the probabilities would get no gradient


def budget(progress: float, density: float) -> float:
    """The share of weights that may be kept. It falls from 1 on a cubic."""
    left = 1 - min(1, max(0, (progress - SHRINK_FROM) / (SHRINK_UNTIL - SHRINK_FROM)))
    return density + (1 - density) * left**3


def projection_shift(probabilities: Tensor, total: float) -> Tensor:
    """The least v >= 0 for which the probabilities less v, clipped to [0, 1], sum to `total` or less."""
    low, high = probabilities.new_zeros(()), probabilities.max().clamp_min(0)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        over = (probabilities - middle).clamp_(0, 1).sum() > total
        low, high = torch.where(over, middle, low), torch.where(over, high, middle)
    return high


class SparseIRM(LearnedMask):
    """Learns each weight's probability of being kept. Its objective is IRM unless another is named."""

    sparsity: ShareBelowOne = option(0.6, "Share of prunable weights removed")
    probability_pace: Positive = option(
        9.0, "The probabilities' learning rate, times the steps", search=(3, 50)
    )
    first_probabilities: Literal["one", "magnitude"] = option(
        "one", "All start at 1, as the authors' do, or the largest weights' near 1 and the others' near 0"
    )
    # Equal probabilities fall together, and dropping weights at random wrecks what a network has learned.
    defaults_on: ClassVar = {"pretrained": {"first_probabilities": "magnitude", "probability_pace": 3.0}}
    usual_objective = "irm"
    first_score, even_score = 1.0, 0.5

    def settled_at(self) -> int:
        return int(FIX_AT * self.steps)

    def searching(self, step: int) -> bool:
        return round(SHRINK_FROM * self.steps) <= step < self.settled_at()

    def own_learning_rate(self, lr: float) -> float:
        return self.probability_pace / self.steps

    def moves(self, weights: list[nn.Parameter], step: int) -> list[nn.Parameter]:
        return super().moves(weights, step) if self.searching(step) else weights

    def sample(self, score: Tensor, step: int) -> Tensor:
        temperature = 1 - (1 - LAST_TEMPERATURE) * step / self.settled_at()
        score = score.clamp(0, 1)  # between an update and its projection, a further phase may sample
        logit = (score + EPSILON).log() - (1 - score + EPSILON).log()
        return ((logit + logistic_noise(score)) / temperature).sigmoid()

    def before_step(self, trainer: TrainerView) -> None:
        if self.searching(trainer.step):
            if self.first_probabilities == "magnitude" and not self.searching(trainer.step - 1):
                masks = first_masks(trainer.network.featurizer.prunable(), self.sparsity)
                for name, score in zip(self.names, self.scores, strict=True):
                    score.detach().copy_(torch.where(masks[name], 1 - DOUBT, DOUBT))
            self.search(trainer)
        elif trainer.step == self.settled_at():
            self.fix(trainer, self.final_masks(trainer.network))

    @torch.no_grad()
    def project(self, step: int) -> None:
        probabilities = parameters_to_vector(self.scores)
        allowed = budget(step / self.steps, 1 - self.sparsity) * len(probabilities)
        shift = projection_shift(probabilities, allowed)
        for score in self.scores:
            score.sub_(shift).clamp_(0, 1)

    def after_step(self, trainer: TrainerView) -> None:
        if self.searching(trainer.step - 1):
            self.project(trainer.step)
