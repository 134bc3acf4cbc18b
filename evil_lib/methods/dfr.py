"""Deep feature reweighting (Kirichenko et al., 2023), with an L2 penalty where they have an L1."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from data_prep.benchmark import Split
from data_prep.support.errors import InputError
from data_prep.support.options import Positive, option
from evil_lib.methods.linear import fit_linear
from evil_lib.randomness import stream
from evil_lib.training.evaluation import groups_of, predict
from evil_lib.training.parts import Part
from evil_lib.training.view import TrainerView

SUBSETS = 10


def balanced_subset(groups: Tensor, generator: torch.Generator) -> Tensor:
    """The rows of as many samples of each group as the smallest has."""
    order, sizes = torch.randperm(len(groups), generator=generator), groups.bincount()
    return torch.cat([order[groups[order] == group][: sizes.min()] for group in range(len(sizes))])


class DFR(Part):
    """Refits the last layer on balanced validation images. It uses their group labels."""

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
    def after_training(self, trainer: TrainerView) -> None:
        network, labels, groups = trainer.network, self.validation.labels, groups_of(self.validation)
        features, generator = (
            predict(network, self.validation.images, network.featurizer),
            stream(trainer.seed, "dfr"),
        )
        subsets = [balanced_subset(groups, generator) for _ in range(SUBSETS)]
        fits = [
            fit_linear(features[rows], labels[rows], network.class_count, self.dfr_decay) for rows in subsets
        ]
        fitted, head = torch.stack(fits).mean(0), network.head
        assert isinstance(head, nn.Linear)
        head.weight.copy_(fitted[:, :-1])
        head.bias.copy_(fitted[:, -1])
        trainer.record("refit", images=len(subsets[0]))
