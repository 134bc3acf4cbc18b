"""Mutual information regularization with oracle (Cha et al., 2022)."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from data_prep.support.errors import InputError
from data_prep.support.options import ShareBelowOne, Weight, option
from evil_lib.networks.network import Network
from evil_lib.training.parts import Batch, ForwardOutput, Objective
from evil_lib.training.view import TrainerView

FIRST_VARIANCE, LEAST_VARIANCE, VARIANCE_PACE = 0.1, 1e-5, 10


def divergence(maps: Tensor, reference: Tensor, raw_variance: Tensor) -> Tensor:
    """The Gaussian negative log-likelihood of the reference's maps, with one variance a channel."""
    variance = (softplus(raw_variance) + LEAST_VARIANCE).view(-1, *[1] * (maps.ndim - 2))
    return ((maps - reference).square() / variance + variance.log()).mean() / 2


@dataclass(frozen=True)
class StagedOutput(ForwardOutput):
    stages: dict[str, Tensor]


class MIRO(Objective):
    """Keeps each stage's features near those of a frozen pretrained copy."""

    miro_weight: Weight = option(0.1, "Weight of the penalty", search=(0.001, 1))
    miro_warmup: ShareBelowOne = option(
        0.2, "Without pretraining, the share of the run that trains the reference"
    )

    def own_learning_rate(self, lr: float) -> float:
        return VARIANCE_PACE * lr

    def prepare(self, network: Network) -> None:
        shapes, start = network.stage_shapes(), math.log(math.expm1(FIRST_VARIANCE - LEAST_VARIANCE))
        if not shapes:
            raise InputError("miro needs a network with stages.")
        self.warmup_steps = 0 if self.run.pretrained else int(self.miro_warmup * self.steps)
        self.variances = nn.ParameterList(torch.full(shape[:1], start) for shape in shapes.values())
        self.reference = copy.deepcopy(network).requires_grad_(False).eval()

    def after_step(self, trainer: TrainerView) -> None:
        if trainer.step == self.warmup_steps:  # before any pruning at the next step
            self.reference.load_state_dict(trainer.network.state_dict())

    def forward(self, network: Network, batch: Batch) -> StagedOutput:
        with network.stage_outputs() as stages:
            return StagedOutput(**vars(super().forward(network, batch)), stages=stages)

    def loss(self, forward: ForwardOutput, step: int) -> Tensor:
        assert isinstance(forward, StagedOutput)
        with torch.no_grad(), self.reference.stage_outputs() as targets:
            self.reference.featurizer(forward.batch.images)
        penalty = sum(map(divergence, forward.stages.values(), targets.values(), self.variances))
        return forward.losses.mean() + self.miro_weight * penalty
