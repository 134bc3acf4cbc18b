"""The mask that follows the dense warm-up (EVIL's section 4.1), and the controls that stop there."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from data_prep.support.options import ShareBelowOne, TwoOrMore, option
from evil_lib.networks.batch_norm import batch_statistics, evaluating
from evil_lib.networks.masked import gradients_by_name
from evil_lib.networks.network import Network
from evil_lib.randomness import stream
from evil_lib.sparsity.masks import Ranking, first_masks
from evil_lib.training.loop import Trainer
from evil_lib.training.parts import Batch, Sparsifier


def sensitivity(network: Network, batch: Batch) -> dict[str, Tensor]:
    """Returns SNIP's connection sensitivity: each weight times the gradient of the batch's loss.

    >>> import data_prep, evil_lib
    >>> from evil_lib.lessons.replay import Replay
    >>> from evil_lib.methods import sensitivity
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> replay = Replay(evil_lib.train(data, "erm", steps=5, width=2), data)
    >>> list(sensitivity(replay.network, replay.batch(step=0)))
    ['block2.conv.weight', 'block3.conv.weight']
    """
    weights = network.featurizer.prunable()
    with batch_statistics(network):
        gradients = gradients_by_name(cross_entropy(network(batch.images), batch.labels), weights)
    return {name: weights[name].detach() * gradient for name, gradient in gradients.items()}


def fisher(network: Network, batch: Batch) -> dict[str, Tensor]:
    """Returns the empirical Fisher information: the mean of each sample's squared gradient."""
    weights = network.featurizer.prunable()
    information = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    with evaluating(network):  # one sample has no batch statistics
        for image, label in zip(batch.images.split(1), batch.labels.split(1), strict=True):
            for name, gradient in gradients_by_name(cross_entropy(network(image), label), weights).items():
                information[name] += gradient.square() / len(batch.labels)
    return information


def random_scores(trainer: Trainer) -> dict[str, Tensor]:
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

    def scores(self, trainer: Trainer) -> Mapping[str, Tensor]:
        """Returns what ranks the weights. Those with the smallest absolute score are pruned."""
        return trainer.network.featurizer.prunable()

    def before_step(self, trainer: Trainer) -> None:
        if trainer.step == self.settled_at():
            masks = first_masks(self.scores(trainer), self.sparsity, self.ranking)
            trainer.network.featurizer.set_masks(masks)
            trainer.record("prune")


class RandomMask(MagnitudeMask):
    """Control: EVIL's warm-up, then a random mask, with no swaps."""

    def scores(self, trainer: Trainer) -> Mapping[str, Tensor]:
        return random_scores(trainer)


class ScoredMask(MagnitudeMask):
    """The base of EVIL: the first mask, by a criterion that the user chooses."""

    first_mask: Literal["magnitude", "fisher", "sensitivity", "random"] = option(
        "magnitude", "What ranks the weights for the first mask"
    )
    score_samples: TwoOrMore = option(64, "Samples of each domain behind a gradient score or a head fit")
    per_domain_options = ("score_samples",)

    @classmethod
    def least_samples(cls, options: Any, steps: int) -> int:
        return 2 if options.first_mask in ("fisher", "sensitivity") else 0

    def scores(self, trainer: Trainer) -> Mapping[str, Tensor]:
        if self.first_mask == "magnitude":
            return super().scores(trainer)
        if self.first_mask == "random":
            return random_scores(trainer)
        (batch,) = trainer.data.draw(self.score_samples, stream(trainer.seed, "first mask"))
        return (fisher if self.first_mask == "fisher" else sensitivity)(trainer.network, batch)
