"""MRM and SparseIRM, which learn a score for each weight, and train on masks that are sampled from those."""

import math
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from data_prep.support.errors import InputError
from data_prep.support.options import Positive, ShareBelowOne, Weight, option
from evil_lib.networks.network import Network
from evil_lib.sparsity.masks import first_masks
from evil_lib.training.loop import Trainer
from evil_lib.training.parts import ForwardOutput, Sparsifier

TIE_BREAK = 1e-9
SHRINK_FROM, SHRINK_UNTIL, FIX_AT = 0.28, 0.6, 0.8  # shares of the run
LAST_TEMPERATURE, EPSILON, BISECTIONS = 0.03, 1e-6, 30
DOUBT = 0.05  # of a start by magnitude; at exactly 0 and 1 the probabilities would get no gradient


def logistic_noise(like: Tensor) -> Tensor:
    """Returns the difference of two Gumbel draws for each entry."""
    return torch.rand_like(like).logit(eps=1e-7)


class LearnedMask(Sparsifier):
    """The base of both: a search over sampled masks, and then one fixed mask."""

    sparsity: ShareBelowOne = option(0.6, "Share of prunable weights removed")
    first_score: ClassVar[float]
    even_score: ClassVar[float]  # at which a weight is as likely kept as pruned

    def prepare(self, network: Network) -> None:
        weights = network.featurizer.stored_weights()
        first_masks(weights, self.sparsity, "global")  # a mistake shows now, not after the search
        self.names = list(weights)
        self.scores = nn.ParameterList(torch.full_like(each, self.first_score) for each in weights.values())

    def sample(self, score: Tensor, step: int) -> Tensor:
        raise NotImplementedError

    def search(self, trainer: Trainer) -> None:
        """Training passes sample their masks. Evaluation sees the likeliest one."""
        featurizer, scores = trainer.network.featurizer, dict(zip(self.names, self.scores, strict=True))
        self.draw_masks = lambda: {name: self.sample(score, trainer.step) for name, score in scores.items()}
        featurizer.set_masks({name: score > self.even_score for name, score in scores.items()})

    def final_masks(self, network: Network) -> dict[str, Tensor]:
        """Returns masks of exactly the stated density, by the scores of all layers and then by magnitude."""
        weights, lowest = network.featurizer.prunable(), min(score.min() for score in self.scores)
        ranks = {
            name: (score - lowest).cpu().double() + TIE_BREAK * weights[name].abs().cpu().double()
            for name, score in zip(self.names, self.scores, strict=True)
        }
        return first_masks(ranks, self.sparsity, "global")

    def fix(self, trainer: Trainer, masks: dict[str, Tensor]) -> None:
        self.draw_masks = None
        trainer.network.featurizer.set_masks(masks)
        trainer.record("prune")


class MRM(LearnedMask):
    """Trains densely, learns a mask over the frozen weights, and retrains under it from the first weights.

    Modular risk minimisation (Zhang et al., 2021). The search learns a logit for each frozen weight, under a
    penalty on the logits' sum. Each stage has schedules of its own, but an objective's state, such as DRO's
    weights, carries over. The original keeps the weights with positive logits. We keep the highest, so that
    the density is the stated one, and the mask may then hold weights that the search had dropped.
    """

    search_at: ShareBelowOne = option(0.25, "Share of the run trained densely")
    rewind_at: ShareBelowOne = option(0.4, "Share of the run after which the subnetwork is retrained")
    mrm_weight: Weight = option(1e-5, "Weight of the penalty on the sum of the logits", search=(1e-7, 1e-4))
    mrm_lr: Positive = option(0.1, "Learning rate of the logits")
    first_score, even_score = math.log(0.9 / 0.1), 0.0

    def prepare(self, network: Network) -> None:
        if self.search_at >= self.rewind_at:
            raise InputError(f"search_at={self.search_at} must come before rewind_at={self.rewind_at}.")
        super().prepare(network)
        self.stage_starts = int(self.search_at * self.steps), self.settled_at()

    def settled_at(self) -> int:
        return int(self.rewind_at * self.steps)

    def own_learning_rate(self, lr: float) -> float:
        return self.mrm_lr

    def moves(self, weights: list[nn.Parameter], step: int) -> list[nn.Parameter]:
        return self.own_parameters() if step in range(*self.stage_starts) else weights

    def sample(self, score: Tensor, step: int) -> Tensor:
        """Returns zeros and ones, with the gradient of the Gumbel-sigmoid."""
        soft = (score + logistic_noise(score)).sigmoid()
        return (soft > 0.5) + (soft - soft.detach())

    def before_step(self, trainer: Trainer) -> None:
        if trainer.step in range(*self.stage_starts):
            self.search(trainer)
        elif trainer.step == self.settled_at():
            masks = self.final_masks(trainer.network)
            trainer.rewind()
            self.fix(trainer, masks)

    def loss(self, forward: ForwardOutput, step: int) -> Tensor | float:
        if self.draw_masks is None:
            return 0.0
        return self.mrm_weight * torch.stack([score.sum() for score in self.scores]).sum()


def budget(progress: float, density: float) -> float:
    """Returns the share of weights that may be kept. It falls from 1 on a cubic."""
    left = 1 - min(1, max(0, (progress - SHRINK_FROM) / (SHRINK_UNTIL - SHRINK_FROM)))
    return density + (1 - density) * left**3


def projection_shift(probabilities: Tensor, total: float) -> Tensor:
    """Returns the least v >= 0 for which the probabilities less v, within [0, 1], sum to `total` or less."""
    low, high = probabilities.new_zeros(()), probabilities.max().clamp_min(0)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        over = (probabilities - middle).clamp_(0, 1).sum() > total
        low, high = torch.where(over, middle, low), torch.where(over, high, middle)
    return high


class SparseIRM(LearnedMask):
    """Learns each weight's probability of being kept. Its objective is IRM unless another is named.

    SparseIRM (Zhou et al., 2022). The run starts dense, then trains on soft samples of the mask while the
    budget shrinks, and ends by fine-tuning the likeliest weights. The default `probability_pace` is the
    authors' learning rate of 0.006 at their 1,500 steps. Their code samples to the end, and tests one drawn
    mask.
    """

    probability_pace: Positive = option(
        9.0, "The probabilities' learning rate, times the steps", search=(3, 50)
    )
    first_probabilities: Literal["one", "magnitude"] = option(
        "one", "All start at 1, as the authors' do, or the largest weights' near 1 and the others' near 0"
    )
    # Equal probabilities fall together, and dropping weights at random wrecks what a network has learned.
    defaults_on: ClassVar = {"pretrained": {"first_probabilities": "magnitude", "probability_pace": 0.5}}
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

    def before_step(self, trainer: Trainer) -> None:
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

    def after_step(self, trainer: Trainer) -> None:
        if self.searching(trainer.step - 1):
            self.project(trainer.step)
