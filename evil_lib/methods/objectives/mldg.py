"""Meta-learning for domain generalization (Li et al., 2018), to first order as in DomainBed."""

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from data_prep.support.options import Weight, option
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.training.parts import ForwardOutput, Objective

ADAM_EPSILON = 1e-8
MOST_INNER_STEPS = 8  # each costs a backward pass over the whole batch


class MLDG(Objective):
    """Asks that a step on one domain also help another."""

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
                logits = functional_call(forward.network, self.stepped(forward, risk), images)
            terms.append(risk + weight * cross_entropy(logits, labels))
        terms += [forward.risks[domain] for domain in rest]
        return torch.stack(terms).sum() / forward.domain_count

    def stepped(self, forward: ForwardOutput, risk: Tensor) -> dict[str, Tensor]:
        """The weights after the first step of a fresh Adam. Pruned ones stay."""
        weights = {
            name: weight for name, weight in forward.network.named_parameters() if weight.requires_grad
        }
        gradients = torch.autograd.grad(
            risk, list(weights.values()), retain_graph=True, materialize_grads=True
        )
        masks, lr = forward.network.featurizer.masks, self.run.lr * self.run.adam_share
        kept = {f"featurizer.module.{name}": mask for name, mask in masks.items()}
        return {
            name: weight - lr * kept.get(name, 1) * gradient / (gradient.abs() + ADAM_EPSILON)
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
        }
