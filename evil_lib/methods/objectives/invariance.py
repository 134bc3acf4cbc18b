"""ERM, and the objectives that ask the network to do equally well in every domain: IRM, REx, DRO and MLDG."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from data_prep.benchmark import Split
from data_prep.support.options import Share, Weight, option
from evil_lib.methods.sampling.groups import balance
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.network import Network
from evil_lib.penalties import irm_penalty, rex_penalty, scale_gradients
from evil_lib.training.loop import Trainer
from evil_lib.training.parts import ForwardOutput, Objective

ADAM_EPSILON = 1e-8
MOST_INNER_STEPS = 8  # each costs a backward pass over the whole batch


class ERM(Objective):
    """The mean cross-entropy (EVIL's Eq. 1)."""

    static = True


class Penalised(Objective):
    """EVIL's Eq. 4 on DomainBed's schedule: the penalty has weight 1, then its full weight.

    A penalty whose full weight is below 1 has that weight from the start. The optimiser begins afresh when
    the weight rises.
    """

    least_domains = 2

    def penalty(self, forward: ForwardOutput) -> Tensor:
        raise NotImplementedError

    def schedule(self) -> tuple[float, float]:
        """Returns the share of the run after which the full weight applies, and that weight."""
        raise NotImplementedError

    def loss(self, forward: ForwardOutput, step: Tensor | int) -> Tensor:
        (start, weight), penalty = self.schedule(), self.penalty(forward)
        full = torch.as_tensor(step) >= round(start * self.steps)
        return forward.losses.mean() + torch.where(full, weight * penalty, min(1.0, weight) * penalty)

    def before_step(self, trainer: Trainer) -> None:
        (start, weight), timeline = self.schedule(), trainer.timeline

        def full(step: int) -> bool:
            return step >= timeline.warmup_steps and timeline.clock(step) >= round(start * self.steps)

        # Adam's moments belong to the old scale of the loss.
        if weight > 1 and full(trainer.step) and not full(trainer.step - 1):
            trainer.optimizers.reset()


class IRM(Penalised):
    """Penalises a classifier that some domain would rather rescale (EVIL's Eq. 5).

    Invariant risk minimisation (Arjovsky et al., 2019).
    """

    irm_weight: Weight = option(100.0, "Weight of the penalty", search=(0.1, 1000))
    irm_start: Share = option(0.1, "Share of the run before the full weight applies")
    # Colored MNIST, which IRM was made for, is the only set on which the full weight pays.
    defaults_on: ClassVar = {
        **{kind: {"irm_weight": 0.1} for kind in ("digits", "objects", "photos")},
        "colored-mnist": {"irm_weight": 100.0},
    }
    static = True
    least_batch_size = 2

    def schedule(self) -> tuple[float, float]:
        return self.irm_start, self.irm_weight

    def penalty(self, forward: ForwardOutput) -> Tensor:
        return irm_penalty(forward.by_domain(scale_gradients(forward.logits, forward.batch.labels))).mean()


class REx(Penalised):
    """Penalises the variance of the domains' risks (EVIL's Eq. 6).

    Risk extrapolation by variance (Krueger et al., 2021).
    """

    rex_weight: Weight = option(10.0, "Weight of the penalty", search=(0.1, 1000))
    rex_start: Share = option(0.1, "Share of the run before the full weight applies")
    defaults_on: ClassVar = {
        **{kind: {"rex_weight": 0.1} for kind in ("digits", "objects")},
        "colored-mnist": {"rex_weight": 10.0},
    }
    static = True

    def schedule(self) -> tuple[float, float]:
        return self.rex_start, self.rex_weight

    def penalty(self, forward: ForwardOutput) -> Tensor:
        return rex_penalty(forward.risks)


class DRO(Objective):
    """Shifts weight towards the domain with the highest risk (EVIL's Eq. 7), or towards such a group.

    Group distributionally robust optimisation (Sagawa et al., 2020).
    """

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

    def before_training(self, trainer: Trainer) -> None:
        if self.uses_groups(self.options) and not any(part.kind == "sampler" for part in trainer.parts):
            balance(trainer.data, self.groups.cpu())

    def risks(self, forward: ForwardOutput) -> Tensor:
        """Returns the mean loss of each domain or group. A group that the batch lacks has 0."""
        if not self.uses_groups(self.options):
            return forward.risks
        numbers = torch.arange(len(self.log_weights), device=self.groups.device)
        members = numbers[:, None] == self.groups[forward.batch.rows]
        return (members * forward.losses).sum(1) / members.sum(1).clamp_min(1)

    def raised(self, forward: ForwardOutput) -> Tensor:
        """Returns the log-weights after this batch: each weight times exp(eta * risk), normalised."""
        return (self.log_weights + self.dro_eta * self.risks(forward).detach()).log_softmax(0)

    def loss(self, forward: ForwardOutput, step: Tensor) -> Tensor:
        risks = self.risks(forward)
        return risks.amax() if self.dro_hard else self.raised(forward).exp() @ risks

    def commit(self, forward: ForwardOutput) -> None:
        self.log_weights.copy_(self.raised(forward))


class MLDG(Objective):
    """Asks that a step on one domain also help another.

    Meta-learning for domain generalization (Li et al., 2018), to first order as in DomainBed.
    """

    mldg_weight: Weight = option(1.0, "Weight of the held-out domain's loss", search=(0.1, 10))
    least_domains = 2
    least_batch_size = 2
    compilable = False

    def loss(self, forward: ForwardOutput, step: int) -> Tensor:
        # One domain is held out. With DomainBed's two, a run on two domains would have none to train on.
        *others, held_out = torch.randperm(forward.domain_count).tolist()
        images, labels = (forward.by_domain(values)[held_out] for values in forward.batch[:2])
        # Among many domains, a random few stand for all in the held-out domain's loss.
        sampled, rest = others[:MOST_INNER_STEPS], others[MOST_INNER_STEPS:]
        weight, terms = self.mldg_weight * (len(others) / len(sampled)), []
        for domain in sampled:
            risk = forward.risks[domain]
            with throwaway_buffers(forward.network):
                logits = functional_call(forward.network, self.stepped(forward.network, risk), images)
            terms.append(risk + weight * cross_entropy(logits, labels))
        terms += [forward.risks[domain] for domain in rest]
        return torch.stack(terms).sum() / forward.domain_count

    def stepped(self, network: Network, risk: Tensor) -> dict[str, Tensor]:
        """Returns the weights after the first step of a fresh Adam. Pruned ones stay."""
        weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        gradients = torch.autograd.grad(risk, [*weights.values()], retain_graph=True, materialize_grads=True)
        masks, lr = network.featurizer.masks, self.run.lr * self.run.adam_share
        kept = {f"featurizer.module.{name}": mask for name, mask in masks.items()}
        return {
            name: weight - lr * kept.get(name, 1) * gradient / (gradient.abs() + ADAM_EPSILON)
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
        }
