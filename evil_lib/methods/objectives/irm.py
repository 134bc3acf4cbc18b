"""Invariant risk minimisation (Arjovsky et al., 2019)."""

from typing import ClassVar

from torch import Tensor

from data_prep.support.options import Share, Weight, option
from evil_lib.methods.objectives.erm import Penalised
from evil_lib.training.parts import ForwardOutput


def scale_gradients(logits: Tensor, labels: Tensor) -> Tensor:
    """For each sample, the derivative of cross_entropy(w * logits) by w at w = 1, in closed form."""
    return (logits.softmax(1) * logits).sum(1) - logits.gather(1, labels[:, None])[:, 0]


def irm_penalty(gradients: Tensor) -> Tensor:
    """Eq. 5's squared gradient, estimated without bias from two halves of a domain's batch."""
    return gradients[..., ::2].mean(-1) * gradients[..., 1::2].mean(-1)


class IRM(Penalised):
    """Penalises a classifier that some domain would rather rescale (EVIL's Eq. 5)."""

    irm_weight: Weight = option(100.0, "Weight of the penalty", search=(0.1, 1000))
    irm_start: Share = option(0.1, "Share of the run before the full weight applies")
    # Colored MNIST, which IRM was made for, is the only set on which the full weight pays.
    defaults_on: ClassVar = {kind: {"irm_weight": 0.1} for kind in ("digits", "objects", "photos")} | {
        "colored-mnist": {"irm_weight": 100.0}
    }
    static = True
    least_batch_size = 2

    def schedule(self) -> tuple[float, float]:
        return self.irm_start, self.irm_weight

    def penalty(self, forward: ForwardOutput) -> Tensor:
        return irm_penalty(forward.by_domain(scale_gradients(forward.logits, forward.batch.labels))).mean()
