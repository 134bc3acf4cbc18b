"""The mask that follows the dense warm-up (EVIL's section 4.1), and the controls that stop there."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from data_prep.support.errors import InputError
from data_prep.support.options import ShareBelowOne, TwoOrMore, convert, option
from evil_lib.methods.sparsity.ranking import Ranking, choose, smallest
from evil_lib.networks.batch_norm import batch_statistics, evaluating
from evil_lib.networks.masked import Masks
from evil_lib.networks.network import Network
from evil_lib.randomness import stream
from evil_lib.training.parts import Batch, Sparsifier
from evil_lib.training.view import TrainerView


def first_masks(scores: Mapping[str, Tensor], sparsity: float, ranking: str = "layer") -> Masks:
    """Prune the share `sparsity` of the weights: those with the smallest absolute scores.

    With the weights as their own scores, this is magnitude pruning.

    >>> first_masks({"w": torch.tensor([0.1, -2.0, 0.5, 1.0])}, sparsity=0.5)
    {'w': tensor([False,  True, False,  True])}
    """
    sparsity = convert("sparsity", sparsity, ShareBelowOne)
    if not scores:
        raise InputError(
            "There is nothing to prune: the first layer stays dense, so a module needs two or more."
        )

    def keep_largest(score: Tensor) -> Tensor:
        mask = torch.ones_like(score, dtype=torch.bool)
        count = round(sparsity * len(score))
        if count == len(score):
            raise InputError(f"sparsity={sparsity} would prune all {count} weights of a layer. Lower it.")
        mask[smallest(score.detach().abs(), mask, count)] = False
        return mask

    return choose(keep_largest, ranking, scores)


def sensitivity(network: Network, batch: Batch) -> dict[str, Tensor]:
    """SNIP's connection sensitivity: weight times the gradient of the batch's loss."""
    weights = network.featurizer.prunable()
    with batch_statistics(network):
        loss = cross_entropy(network(batch.images), batch.labels)
        gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    return {
        name: weights[name].detach() * gradient for name, gradient in zip(weights, gradients, strict=True)
    }


def fisher(network: Network, batch: Batch) -> dict[str, Tensor]:
    """The empirical Fisher information: the mean of each sample's squared gradient."""
    weights = network.featurizer.prunable()
    information = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    with evaluating(network):  # one sample has no batch statistics
        for image, label in zip(batch.images.split(1), batch.labels.split(1), strict=True):
            loss = cross_entropy(network(image), label)
            gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
            for name, gradient in zip(weights, gradients, strict=True):
                information[name] += gradient.square() / len(batch.labels)
    return information


def random_scores(trainer: TrainerView) -> dict[str, Tensor]:
    weights, generator = trainer.network.featurizer.prunable(), stream(trainer.seed, "first mask")
    return {name: torch.rand(weight.shape, generator=generator) for name, weight in weights.items()}


class MagnitudeMask(Sparsifier):
    """Control: EVIL's warm-up and first mask by magnitude, with no swaps."""

    sparsity: ShareBelowOne = option(0.6, "Share of prunable weights removed")
    warmup: ShareBelowOne = option(0.2, "Share of the run trained as dense ERM")
    ranking: Ranking = option("layer", "Rank weights within each layer, or across all")
    static = True

    def prepare(self, network: Network) -> None:
        self.warmup_steps = self.settled_at()

    def settled_at(self) -> int:
        return int(self.warmup * self.steps)

    def scores(self, trainer: TrainerView) -> Mapping[str, Tensor]:
        return trainer.network.featurizer.prunable()

    def before_step(self, trainer: TrainerView) -> None:
        if trainer.step == self.settled_at():
            masks = first_masks(self.scores(trainer), self.sparsity, self.ranking)
            trainer.network.featurizer.set_masks(masks)
            trainer.record("prune")


class RandomMask(MagnitudeMask):
    """Control: EVIL's warm-up, then a random mask, with no swaps."""

    def scores(self, trainer: TrainerView) -> Mapping[str, Tensor]:
        return random_scores(trainer)


class ScoredMask(MagnitudeMask):
    """The base of EVIL: the first mask, by a criterion that the user chooses."""

    first_mask: Literal["magnitude", "fisher", "sensitivity", "random"] = option(
        "magnitude", "What ranks the weights for the first mask"
    )
    score_samples: TwoOrMore = option(64, "Samples of each domain behind a gradient score or a head fit")

    @classmethod
    def least_samples(cls, options: Any, steps: int) -> int:
        return 2 * (options.first_mask in ("fisher", "sensitivity"))

    def scores(self, trainer: TrainerView) -> Mapping[str, Tensor]:
        if self.first_mask in ("magnitude", "random"):
            return random_scores(trainer) if self.first_mask == "random" else super().scores(trainer)
        (batch,) = trainer.data.draw(self.score_samples, stream(trainer.seed, "first mask"))
        return (fisher if self.first_mask == "fisher" else sensitivity)(trainer.network, batch)
