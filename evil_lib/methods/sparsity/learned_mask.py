"""What MRM and SparseIRM share: one learned score a weight, from which masks are sampled."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from evil_lib.methods.sparsity.first_mask import first_masks
from evil_lib.networks.network import Network
from evil_lib.training.parts import Sparsifier
from evil_lib.training.view import TrainerView

TIE_BREAK = 1e-9


def logistic_noise(like: Tensor) -> Tensor:
    """The difference of two Gumbel draws."""
    return torch.rand_like(like).logit(eps=1e-7)


class LearnedMask(Sparsifier):
    first_score: ClassVar[float]
    even_score: ClassVar[float]  # at which a weight is as likely kept as pruned

    def prepare(self, network: Network) -> None:
        weights = network.featurizer.stored_weights()
        first_masks(weights, self.options.sparsity, "global")  # a mistake shows now, not after the search
        self.names = list(weights)
        self.scores = nn.ParameterList(
            torch.full_like(weight, self.first_score) for weight in weights.values()
        )

    def sample(self, score: Tensor, step: int) -> Tensor:
        raise NotImplementedError

    def search(self, trainer: TrainerView) -> None:
        """Training passes sample their masks. Evaluation sees the likeliest one."""
        featurizer, scores = trainer.network.featurizer, dict(zip(self.names, self.scores, strict=True))
        self.draw_masks = lambda: {name: self.sample(score, trainer.step) for name, score in scores.items()}
        featurizer.set_masks({name: score > self.even_score for name, score in scores.items()})

    def final_masks(self, network: Network) -> dict[str, Tensor]:
        """The highest scores of all layers, for exactly the stated density. Ties go to larger weights."""
        weights, lowest = network.featurizer.prunable(), min(score.min() for score in self.scores)
        ranks = {
            name: (score - lowest).cpu().double() + TIE_BREAK * weights[name].abs().cpu().double()
            for name, score in zip(self.names, self.scores, strict=True)
        }
        return first_masks(ranks, self.options.sparsity, "global")

    def fix(self, trainer: TrainerView, masks: dict[str, Tensor]) -> None:
        self.draw_masks = None
        trainer.network.featurizer.set_masks(masks)
        trainer.record("prune")
