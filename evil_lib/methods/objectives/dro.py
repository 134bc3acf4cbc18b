"""Group distributionally robust optimisation (Sagawa et al., 2020), with the domains as groups."""

import torch
from torch import Tensor

from data_prep.support.options import Weight, option
from evil_lib.networks.network import Network
from evil_lib.training.parts import ForwardOutput, Objective


class DRO(Objective):
    """Shifts weight towards the domain with the highest risk (EVIL's Eq. 7)."""

    dro_eta: Weight = option(0.01, "Step size of the domains' weights", search=(0.001, 1))
    dro_hard: bool = option(False, "Take the highest risk alone, as Eq. 7 is written; dro_eta is then unused")
    static = True
    least_domains = 2
    log_weights: Tensor

    def prepare(self, network: Network) -> None:
        self.register_buffer("log_weights", torch.zeros(self.domain_count))

    def raised(self, forward: ForwardOutput) -> Tensor:
        """The log-weights after this batch: each weight times exp(eta * risk), normalised."""
        return (self.log_weights + self.dro_eta * forward.risks.detach()).log_softmax(0)

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        return forward.risks.amax() if self.dro_hard else self.raised(forward).exp() @ forward.risks

    def commit(self, forward: ForwardOutput) -> None:
        self.log_weights.copy_(self.raised(forward))
