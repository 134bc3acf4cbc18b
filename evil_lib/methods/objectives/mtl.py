"""Marginal transfer learning (Blanchard et al., 2021), in DomainBed's neural form."""

import torch
from torch import Tensor, nn

from data_prep.support.options import Share, option
from evil_lib.networks.network import Network, support_means
from evil_lib.training.parts import Batch, ForwardOutput, Objective


class MarginalHead(nn.Module):
    """A linear head on the features and their domain's mean, by default the mean of each support."""

    def __init__(self, head: nn.Module, network: Network, support: int) -> None:
        super().__init__()
        self.own, self.support = head, support
        self.marginal = nn.Linear(network.feature_count, network.class_count, bias=False)

    def forward(self, features: Tensor, means: Tensor | None = None) -> Tensor:
        return self.own(features) + self.marginal(
            support_means(features, self.support) if means is None else means
        )


class MTL(Objective):
    """Shows the head each domain's mean feature. It predicts in batches from one domain."""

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
        return self.scored(
            network, batch, features, network.head(features, self.updated(features)[batch.domains])
        )

    def commit(self, forward: ForwardOutput) -> None:
        self.means.copy_(self.updated(forward.features.detach()))
