"""Drawing every group equally often: the plain baseline with group labels (Idrissi et al., 2022)."""

from typing import Any

import torch
from torch import Tensor

from data_prep.benchmark import Split
from evil_lib.training.batches import TrainingSet
from evil_lib.training.parts import Part
from evil_lib.training.view import TrainerView

ROUNDS = 20


def balance(data: TrainingSet, groups: Tensor) -> None:
    """Each domain keeps its share of a batch, so the weights are corrected in rounds."""
    weights = torch.ones(len(groups), dtype=torch.float64)
    data.weigh(weights)
    for _ in range(ROUNDS):
        weights = weights / groups.bincount(data.chances())[groups]
        data.weigh(weights / weights.max())


class GroupBalance(Part):
    """Draws each pair of class and group equally often. It uses the training images' group labels."""

    kind = "sampler"
    static = True

    @classmethod
    def uses_groups(cls, options: Any) -> bool:
        return True

    def take_groups(self, groups: Tensor, validation: Split) -> None:
        self.groups = groups

    def before_training(self, trainer: TrainerView) -> None:
        balance(trainer.data, self.groups)
