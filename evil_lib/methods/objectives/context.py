"""Objectives that add a module for context: a summary of the domain (ARM, MTL), or a reference (MIRO)."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from data_prep.support.errors import InputError
from data_prep.support.options import Share, ShareBelowOne, Weight, option
from evil_lib.networks.network import Network, support_means
from evil_lib.training.loop import Trainer
from evil_lib.training.options import Width
from evil_lib.training.parts import Batch, ForwardOutput, Objective

FIRST_VARIANCE, LEAST_VARIANCE, VARIANCE_PACE = 0.1, 1e-5, 10


class Context(nn.Sequential):
    """One map that sums up a support of images."""

    def __init__(self, channels: int, width: int, support: int) -> None:
        layers: list[nn.Module] = []
        for inputs in (channels, width):
            layers += [nn.Conv2d(inputs, width, 5, padding=2), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        super().__init__(*layers, nn.Conv2d(width, 1, 5, padding=2))
        self.support = support

    def forward(self, images: Tensor) -> Tensor:
        return support_means(super().forward(images), self.support)


def _add_context(conv: Any, inputs: tuple[Tensor, ...]) -> Tensor:
    images = inputs[0]
    return torch.cat([images, conv.context(images)], 1).contiguous(memory_format=torch.channels_last)


class ARM(Objective):
    """Adds a learned summary of the batch as an input channel. It predicts in batches from one domain.

    Adaptive risk minimisation (Zhang et al., 2021), in its contextual form.
    """

    arm_width: Width = option(16, "Channels of the context network; DomainBed's has 64")

    def prepare(self, network: Network) -> None:
        channels = network.image_shape[0]
        conv: Any = next(layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
        if not isinstance(conv, nn.Conv2d) or conv.weight.shape[1] != channels:
            raise InputError(
                "arm adds an input channel, so the network must begin with a convolution of the image."
            )
        # In place, so that the other channels start as they do for every method.
        conv.weight.data = torch.cat([conv.weight.data, conv.weight.data.mean(1, keepdim=True)], 1)
        conv.in_channels += 1
        network.support = self.run.batch_size
        conv.context = Context(channels, self.arm_width, network.support)
        conv.register_forward_pre_hook(_add_context)


class MarginalHead(nn.Module):
    """A linear head on the features and their domain's mean, by default the mean of each support."""

    def __init__(self, head: nn.Module, network: Network, support: int) -> None:
        super().__init__()
        self.own, self.support = head, support
        self.marginal = nn.Linear(network.feature_count, network.class_count, bias=False)

    def forward(self, features: Tensor, means: Tensor | None = None) -> Tensor:
        own = self.own(features)
        return own + self.marginal(support_means(features, self.support) if means is None else means)


class MTL(Objective):
    """Shows the head each domain's mean feature. It predicts in batches from one domain.

    Marginal transfer learning (Blanchard et al., 2021), in DomainBed's neural form.
    """

    mtl_update: Share = option(0.99, "Weight of the new batch in a domain's mean", search=(0.5, 1))
    static = True
    means: Tensor

    def prepare(self, network: Network) -> None:
        network.support = self.run.batch_size
        network.head = MarginalHead(network.head, network, network.support)
        self.register_buffer("means", torch.zeros(self.domain_count, network.feature_count))

    def updated(self, features: Tensor) -> Tensor:
        return self.means.lerp(features.unflatten(0, (self.domain_count, -1)).mean(1), self.mtl_update)

    def forward(self, network: Network, batch: Batch) -> ForwardOutput:
        features = network.featurizer(batch.images)
        logits = network.head(features, self.updated(features)[batch.domains])
        return self.scored(network, batch, features, logits)

    def commit(self, forward: ForwardOutput) -> None:
        self.means.copy_(self.updated(forward.features.detach()))


def divergence(maps: Tensor, reference: Tensor, raw_variance: Tensor) -> Tensor:
    """Returns the Gaussian negative log-likelihood of the reference's maps, with one variance a channel."""
    variance = (softplus(raw_variance) + LEAST_VARIANCE).view(-1, *[1] * (maps.ndim - 2))
    return ((maps - reference).square() / variance + variance.log()).mean() / 2


@dataclass(frozen=True)
class StagedOutput(ForwardOutput):
    stages: dict[str, Tensor]


class MIRO(Objective):
    """Keeps each stage's features near those of a frozen pretrained copy.

    Mutual information regularization with oracle (Cha et al., 2022).
    """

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

    def after_step(self, trainer: Trainer) -> None:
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
