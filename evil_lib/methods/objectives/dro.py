"""Group distributionally robust optimisation (Sagawa et al., 2020), over the domains or over the groups."""

from typing import Any, Literal

import torch
from torch import Tensor

from data_prep.benchmark import Split
from data_prep.support.options import Weight, option
from evil_lib.methods.sampling.group_balance import balance
from evil_lib.networks.network import Network
from evil_lib.training.parts import ForwardOutput, Objective
from evil_lib.training.view import TrainerView


class DRO(Objective):
    """Shifts weight towards the domain with the highest risk (EVIL's Eq. 7), or towards such a group."""

    dro_eta: Weight = option(0.01, "Step size of the domains' or groups' weights", search=(0.001, 1))
    dro_hard: bool = option(False, "Take the highest risk alone, as Eq. 7 is written; dro_eta is then unused")
    over: Literal["domains", "groups"] = option(
        "domains", "`groups` are the pairs of class and group label, and are drawn equally often"
    )
    static = True
    least_domains = 2
    log_weights: Tensor
    groups: Tensor  # of each training sample

    @classmethod
    def uses_groups(cls, options: Any) -> bool:
        return getattr(options, "over", None) == "groups"

    def prepare(self, network: Network) -> None:
        self.register_buffer("log_weights", torch.zeros(self.domain_count))

    def take_groups(self, groups: Tensor, validation: Split) -> None:
        self.register_buffer("groups", groups, persistent=False)
        self.log_weights = torch.zeros(int(groups.max()) + 1)

    def before_training(self, trainer: TrainerView) -> None:
        if self.uses_groups(self.options) and not any(part.kind == "sampler" for part in trainer.parts):
            balance(trainer.data, self.groups.cpu())

    def risks(self, forward: ForwardOutput) -> Tensor:
        """A group that the batch lacks has a risk of 0."""
        if not self.uses_groups(self.options):
            return forward.risks
        numbers = torch.arange(len(self.log_weights), device=self.groups.device)
        members = numbers[:, None] == self.groups[forward.batch.rows]
        return (members * forward.losses).sum(1) / members.sum(1).clamp_min(1)

    def raised(self, forward: ForwardOutput) -> Tensor:
        """The log-weights after this batch: each weight times exp(eta * risk), normalised."""
        return (self.log_weights + self.dro_eta * self.risks(forward).detach()).log_softmax(0)

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        risks = self.risks(forward)
        return risks.amax() if self.dro_hard else self.raised(forward).exp() @ risks

    def commit(self, forward: ForwardOutput) -> None:
        self.log_weights.copy_(self.raised(forward))
