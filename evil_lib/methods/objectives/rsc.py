"""Representation self-challenging (Huang et al., 2020), on the feature vector as in DomainBed."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from data_prep.support.options import Share, option
from evil_lib.networks.network import Network
from evil_lib.training.parts import Batch, ForwardOutput, Objective


def challenge(
    head: nn.Module, features: Tensor, labels: Tensor, feature_share: float, sample_share: float
) -> Tensor:
    """Which features stay: all but the most telling ones of the samples that rely on them most."""

    def of_true_class(values: Tensor) -> Tensor:
        return values.gather(1, labels[:, None])

    features = features.detach().requires_grad_()
    logits = head(features)
    (gradients,) = torch.autograd.grad(of_true_class(logits).sum(), features)
    with torch.no_grad():
        modest = gradients < gradients.quantile(1 - feature_share, dim=1, keepdim=True)
        falls = of_true_class(logits.softmax(1) - head(features * modest).softmax(1))
        return modest | (falls < falls.quantile(1 - sample_share))


class RSC(Objective):
    """Mutes the features that a prediction relies on most, so that others are learned too."""

    rsc_features: Share = option(1 / 3, "Share of a sample's features that is muted", search=(0.02, 0.5))
    rsc_samples: Share = option(1 / 3, "Share of the samples that is challenged", search=(0.02, 0.5))
    defaults_on: ClassVar = {"digits": {"rsc_features": 0.02}}

    def forward(self, network: Network, batch: Batch) -> ForwardOutput:
        features = network.featurizer(batch.images)
        stay = challenge(network.head, features, batch.labels, self.rsc_features, self.rsc_samples)
        return self.scored(network, batch, features, network.head(features * stay))
