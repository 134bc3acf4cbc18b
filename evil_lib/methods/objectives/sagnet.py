"""Style-agnostic networks (Nam et al., 2021). As in DomainBed, style is the features' mean and spread."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from data_prep.support.options import Weight, option
from evil_lib.devices import send
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.network import Network
from evil_lib.training.parts import Batch, ForwardOutput, Objective, Phase

EPSILON = 1e-5


def separate(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each sample's content, and its style: a mean and a variance."""
    variance, mean = torch.var_mean(features, 1, keepdim=True)
    return (features - mean) / (variance + EPSILON).sqrt(), mean, variance


def with_random_style(features: Tensor) -> Tensor:
    content, mean, variance = separate(features)
    own, others = send(torch.rand(len(features), 1), features), send(torch.randperm(len(features)), features)
    return content * (variance[others].lerp(variance, own) + EPSILON).sqrt() + mean[others].lerp(mean, own)


def with_random_content(features: Tensor) -> Tensor:
    content, mean, variance = separate(features)
    others = send(torch.randperm(len(features)), features)
    return content[others].detach() * (variance + EPSILON).sqrt() + mean


class SagNet(Objective):
    """Classifies under random styles, and keeps the class out of the style."""

    sagnet_weight: Weight = option(0.1, "Weight of the adversarial loss", search=(0.01, 10))

    def prepare(self, network: Network) -> None:
        self.style_head = nn.Linear(network.feature_count, network.class_count)

    def moves(self, weights: list[nn.Parameter], step: int) -> list[nn.Parameter]:
        return weights

    def forward(self, network: Network, batch: Batch) -> ForwardOutput:
        features = network.featurizer(batch.images)
        return self.scored(network, batch, features, network.head(with_random_style(features)))

    def phases(self, forward: ForwardOutput) -> Iterator[Phase]:
        with throwaway_buffers(forward.network):
            features = forward.network.featurizer(forward.batch.images)
        guesses = self.style_head(with_random_content(features.detach()))
        yield Phase(cross_entropy(guesses, forward.batch.labels), self.own_parameters())
        # The cross-entropy to a uniform guess.
        confusion = -self.style_head(with_random_content(features)).log_softmax(1).mean()
        yield Phase(self.sagnet_weight * confusion)
