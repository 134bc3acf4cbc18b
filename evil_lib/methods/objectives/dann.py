"""Domain-adversarial training (Ganin et al., 2016), and its class-conditional form (Li et al., 2018).

Both players move in every step, where DomainBed gives each half of the steps.
"""

from collections.abc import Iterator
from typing import ClassVar

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from data_prep.support.options import Weight, option
from evil_lib.networks.network import Network
from evil_lib.training.parts import Batch, ForwardOutput, Objective, Phase

WIDTH = 256


class DANN(Objective):
    """Hides the domain from a discriminator that learns to find it in the features."""

    dann_weight: Weight = option(1.0, "Weight of the discriminator's negated loss", search=(0.01, 100))
    defaults_on: ClassVar = {"digits": {"dann_weight": 0.01}}
    least_domains = 2
    adam_betas = (0.5, 0.9)

    def prepare(self, network: Network) -> None:
        self.discriminator = nn.Sequential(
            nn.Linear(network.feature_count, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, WIDTH),
            nn.ReLU(),
            nn.Linear(WIDTH, self.domain_count),
        )

    def domain_loss(self, features: Tensor, batch: Batch) -> Tensor:
        return cross_entropy(self.discriminator(features), batch.domains)

    def moves(self, weights: list[nn.Parameter], step: int) -> list[nn.Parameter]:
        return weights

    def loss(self, forward: ForwardOutput, step: int) -> Tensor:
        return forward.losses.mean() - self.dann_weight * self.domain_loss(forward.features, forward.batch)

    def phases(self, forward: ForwardOutput) -> Iterator[Phase]:
        yield Phase(self.domain_loss(forward.features.detach(), forward.batch), self.own_parameters())


class CDANN(DANN):
    """DANN whose discriminator is told the class, and counts every class equally."""

    defaults_on: ClassVar = {}

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        self.classes = nn.Embedding(network.class_count, network.feature_count)

    def domain_loss(self, features: Tensor, batch: Batch) -> Tensor:
        logits = self.discriminator(features + self.classes(batch.labels))
        weights = 1 / (batch.labels[:, None] == batch.labels).sum(1).to(logits)
        return weights @ cross_entropy(logits, batch.domains, reduction="none") / weights.sum()
