"""Risk extrapolation by variance (Krueger et al., 2021)."""

from typing import ClassVar

from torch import Tensor

from data_prep.support.options import Share, Weight, option
from evil_lib.methods.objectives.erm import Penalised
from evil_lib.training.parts import ForwardOutput


def rex_penalty(risks: Tensor) -> Tensor:
    """Eq. 6: the population variance of the domains' risks."""
    return risks.var(correction=0)


class REx(Penalised):
    """Penalises the variance of the domains' risks (EVIL's Eq. 6)."""

    rex_weight: Weight = option(10.0, "Weight of the penalty", search=(0.1, 1000))
    rex_start: Share = option(0.1, "Share of the run before the full weight applies")
    defaults_on: ClassVar = {
        "digits": {"rex_weight": 0.1},
        "objects": {"rex_weight": 0.1},
        "colored-mnist": {"rex_weight": 10.0},
    }
    static = True

    def schedule(self) -> tuple[float, float]:
        return self.rex_start, self.rex_weight

    def penalty(self, forward: ForwardOutput) -> Tensor:
        return rex_penalty(forward.risks)
