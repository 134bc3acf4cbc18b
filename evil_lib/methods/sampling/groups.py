"""The baselines that are told each image's group: drawing the groups equally, and refitting the head."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from data_prep.benchmark import Split
from data_prep.support.errors import InputError
from data_prep.support.options import Positive, option
from evil_lib.methods.sampling.bias_model import LEAST_DEVIATION
from evil_lib.randomness import stream
from evil_lib.training.batches import TrainingSet
from evil_lib.training.evaluation import groups_of, predict
from evil_lib.training.loop import Trainer
from evil_lib.training.parts import Part

ROUNDS = 20  # of `balance`
ITERATIONS, SUBSETS = 40, 10  # of DFR's fits


def balance(data: TrainingSet, groups: Tensor) -> None:
    """Weighs the samples so that all groups are drawn alike.

    Each domain keeps its share of a batch, so the weights are corrected in rounds.
    """
    weights = torch.ones(len(groups), dtype=torch.float64)
    data.weigh(weights)
    for _ in range(ROUNDS):
        weights = weights / groups.bincount(data.chances())[groups]
        data.weigh(weights / weights.max())


class GroupBalance(Part):
    """Draws each pair of class and group equally often. It uses the training images' group labels.

    The plain baseline with group labels (Idrissi et al., 2022).
    """

    kind = "sampler"
    static = True

    @classmethod
    def uses_groups(cls, options: Any) -> bool:
        return True

    def take_groups(self, groups: Tensor, validation: Split) -> None:
        self.groups = groups

    def before_training(self, trainer: Trainer) -> None:
        balance(trainer.data, self.groups)


@torch.enable_grad()
def fit_linear(features: Tensor, labels: Tensor, class_count: int, decay: float) -> Tensor:
    """Returns a logistic regression on the features, with a row for each class: its weights, then its bias.

    The L2 penalty `decay` is on standardised features, but the result is for the features as they came.
    """
    mean, deviation = features.mean(0), features.std(0, correction=0) + LEAST_DEVIATION
    standardised = (features - mean) / deviation
    slopes = features.new_zeros(class_count, features.shape[1], requires_grad=True)
    biases = features.new_zeros(class_count, requires_grad=True)
    optimizer = torch.optim.LBFGS([slopes, biases], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = linear(standardised, slopes, biases)
        total = cross_entropy(logits, labels) + decay / 2 * slopes.square().sum()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    scaled = slopes.detach() / deviation
    return torch.column_stack([scaled, biases.detach() - scaled @ mean])


def balanced_subset(groups: Tensor, generator: torch.Generator) -> Tensor:
    """Returns the rows of as many samples of each group as the smallest has."""
    order, sizes = torch.randperm(len(groups), generator=generator), groups.bincount()
    return torch.cat([order[groups[order] == group][: sizes.min()] for group in range(len(sizes))])


class DFR(Part):
    """Refits the last layer on balanced validation images. It uses their group labels.

    Deep feature reweighting (Kirichenko et al., 2023), with an L2 penalty where they have an L1.
    """

    kind = "refit"
    dfr_decay: Positive = option(0.1, "L2 penalty of the new last layer", search=(0.003, 3))
    static = True
    clashes: ClassVar = dict.fromkeys(("arm", "mtl"), "its prediction depends on other images")

    @classmethod
    def uses_groups(cls, options: Any) -> bool:
        return True

    def take_groups(self, groups: Tensor, validation: Split) -> None:
        if len(validation.labels.unique()) < 2:
            raise InputError("dfr fits on the validation images, and those are all of one class.")
        self.validation = validation

    @torch.no_grad()
    def after_training(self, trainer: Trainer) -> None:
        network, labels, groups = trainer.network, self.validation.labels, groups_of(self.validation)
        features = predict(network, self.validation.images, network.featurizer)
        generator = stream(trainer.seed, "dfr")
        subsets = [balanced_subset(groups, generator) for _ in range(SUBSETS)]
        fits = [
            fit_linear(features[rows], labels[rows], network.class_count, self.dfr_decay) for rows in subsets
        ]
        fitted, head = torch.stack(fits).mean(0), network.head
        assert isinstance(head, nn.Linear)
        head.weight.copy_(fitted[:, :-1])
        head.bias.copy_(fitted[:, -1])
        trainer.record("refit", images=len(subsets[0]))
