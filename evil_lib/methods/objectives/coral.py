"""CORAL and its relatives MMD and DANN, which ask that the domains' features be distributed alike."""

from collections.abc import Iterator
from typing import ClassVar

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from data_prep.support.errors import require_memory
from data_prep.support.options import Weight, option
from evil_lib.networks.network import Network
from evil_lib.penalties import coral_distance, mmd_distance
from evil_lib.training.loop import Trainer
from evil_lib.training.parts import Batch, ForwardOutput, Objective, Phase

WIDTH = 256  # of DANN's discriminator


class Matching(Objective):
    """The base of objectives that compare every two samples of a batch."""

    static = True
    least_domains = 2
    tables: ClassVar[int]  # how many floats a step holds for each pair of samples

    def before_training(self, trainer: Trainer) -> None:
        if trainer.data.device.type == "cpu":
            require_memory(4 * self.tables * (self.run.batch_size * self.domain_count) ** 2)


class CORAL(Matching):
    """Matches the means and covariances of the domains' features.

    Deep CORAL (Sun and Saenko, 2016), as DomainBed applies it to pairs of domains.

    >>> from evil_lib.methods import CORAL
    >>> CORAL.options_class.names()
    ['coral_weight']
    """

    coral_weight: Weight = option(1.0, "Weight of the penalty", search=(0.1, 10))
    least_batch_size = 2
    tables = 4

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        penalty = coral_distance(*forward.by_domain(forward.features))
        return forward.losses.mean() + self.coral_weight * penalty


class MMD(Matching):
    """Matches the domains' distributions of features, under Gaussian kernels.

    Maximum mean discrepancy between the domains' features (Li et al., 2018), as in DomainBed.
    """

    mmd_weight: Weight = option(1.0, "Weight of the penalty", search=(0.1, 10))
    tables = 18

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        penalty = mmd_distance(*forward.by_domain(forward.features))
        return forward.losses.mean() + self.mmd_weight * penalty


class DANN(Objective):
    """Hides the domain from a discriminator that learns to find it in the features.

    Domain-adversarial training (Ganin et al., 2016). Both players move in every step, where DomainBed gives
    each half of the steps.
    """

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
        yield self.domain_loss(forward.features.detach(), forward.batch), self.own_parameters()


class CDANN(DANN):
    """DANN whose discriminator is told the class, and counts every class equally.

    The class-conditional form (Li et al., 2018).
    """

    defaults_on: ClassVar = {}

    def prepare(self, network: Network) -> None:
        super().prepare(network)
        self.classes = nn.Embedding(network.class_count, network.feature_count)

    def domain_loss(self, features: Tensor, batch: Batch) -> Tensor:
        logits = self.discriminator(features + self.classes(batch.labels))
        weights = 1 / (batch.labels[:, None] == batch.labels).sum(1).to(logits)
        return weights @ cross_entropy(logits, batch.domains, reduction="none") / weights.sum()
