"""Sharpness-aware minimisation (Foret et al., 2021) as a step rule: EVIL's Eq. 23.

The second pass replays the first one's random draws, and leaves BatchNorm's statistics alone. `clip`
applies to its gradient. The further phases of DANN and SagNet are plain steps.
"""

from collections.abc import Callable

from data_prep.support.options import Weight, option
from evil_lib.analysis.curvature import ascended
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.network import Network
from evil_lib.training.parts import Part


class SAM(Part):
    """Steps by the gradient at the worst nearby point (EVIL's Eq. 23)."""

    kind = "step rule"
    rho: Weight = option(0.05, "Radius of the perturbation", search=(0.01, 0.5))
    static = True
    compilable = False

    def revise_gradients(self, network: Network, backward_again: Callable[[], object]) -> None:
        # A pruned weight has no gradient, so the perturbation is masked before it is normalised.
        gradients = {weight: weight.grad for weight in network.parameters() if weight.grad is not None}
        if not gradients:  # the weights are frozen while a mask is searched for
            return
        with ascended(list(gradients), list(gradients.values()), self.rho), throwaway_buffers(network):
            backward_again()
