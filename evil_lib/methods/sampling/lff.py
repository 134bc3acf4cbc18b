"""Learning from failure (Nam et al., 2020): Algorithm 1."""

import copy
from dataclasses import replace
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import cross_entropy

from data_prep.support.options import Positive, option
from evil_lib.methods.sampling.bias_model import generalised
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.network import Network
from evil_lib.training.acceleration import Accelerator
from evil_lib.training.parts import ForwardOutput, Part


def relative_difficulty(biased_losses: Tensor, losses: Tensor) -> Tensor:
    return (biased_losses / (biased_losses + losses).clamp_min(1e-8)).detach()


class LfF(Part):
    """Trains a biased twin alongside, and weights each sample by how much harder the twin finds it."""

    kind = "sampler"
    lff_q: Positive = option(0.7, "How far the biased network's loss favours easy samples", search=(0.1, 1))
    defaults_on: ClassVar = {"photos": {"lff_q": 0.2}}
    clashes: ClassVar = {
        "mixup": "a blend of two images has no one difficulty",
        "mrm": "after the rewind, the twin would find every sample the easier",
    }

    def prepare(self, network: Network) -> None:
        self.twin = copy.deepcopy(network).train()

    def reweigh(self, forward: ForwardOutput) -> ForwardOutput:
        call = Accelerator(self.twin, forward.logits.device, self.run.precision, compiled=False).call
        with throwaway_buffers(self.twin), self.twin.featurizer.using(call=call):  # it is never evaluated
            logits = self.twin(forward.batch.images)
        self.twin_losses = cross_entropy(logits, forward.batch.labels, reduction="none")
        return replace(forward, losses=forward.losses * relative_difficulty(self.twin_losses, forward.losses))

    def loss(self, forward: ForwardOutput, step: int) -> Tensor:
        return generalised(self.twin_losses, self.lff_q).mean()
