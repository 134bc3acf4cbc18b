"""Sharpness-aware minimisation (Foret et al., 2021) as a step rule: EVIL's Eq. 23."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from data_prep.options import Options, Weight, option
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.network import Network
from evil_lib.parts import Part


@contextmanager
def ascended(weights: Sequence[Tensor], gradients: Sequence[Tensor], rho: float) -> Iterator[None]:
    """Move the weights a distance `rho` along the gradient, and afterwards put them back exactly."""
    originals = [weight.detach().clone() for weight in weights]
    norm = torch.stack([gradient.norm() for gradient in gradients]).norm().clamp_min(1e-12)
    try:
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight += gradient * (rho / norm)
        yield
    finally:
        with torch.no_grad():
            for weight, original in zip(weights, originals, strict=True):
                weight.copy_(original)


@dataclass(frozen=True)
class SAMOptions(Options):
    rho: Weight = option(0.05, "Radius of the perturbation", search=(0.01, 0.5))


class SAM(Part):
    """Steps by the gradient at the worst nearby point (EVIL's Eq. 23)."""

    kind = "step rule"
    options_class = SAMOptions
    compilable = False

    def revise_gradients(self, network: Network, backward_again: Callable[[], object]) -> None:
        # A pruned weight has no gradient, so the perturbation is masked before it is normalised.
        gradients = {weight: weight.grad for weight in network.parameters() if weight.grad is not None}
        if not gradients:  # the weights are frozen while a mask is searched for
            return
        with (
            ascended(list(gradients), list(gradients.values()), self.options.rho),
            throwaway_buffers(network),
        ):
            backward_again()
