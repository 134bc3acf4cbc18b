"""SAM and SWAD. Both look for a flat minimum, where a small change to the weights hardly raises the loss."""

from collections.abc import Callable, Sequence
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from data_prep.support.options import Period, Weight, option
from evil_lib.analysis.curvature import ascended
from evil_lib.networks.batch_norm import measure_statistics, throwaway_buffers
from evil_lib.networks.network import Network
from evil_lib.randomness import seeded
from evil_lib.training.loop import Trainer
from evil_lib.training.parts import Part

TO_OPEN, TO_CLOSE = 3, 6  # segments that open and close SWAD's valley
STATISTICS_SHARE = 0.1  # of the run's steps, as batches for BatchNorm


class SAM(Part):
    """Steps by the gradient at the worst nearby point (EVIL's Eq. 23).

    Sharpness-aware minimisation (Foret et al., 2021). The second pass replays the first one's random draws,
    and leaves BatchNorm's statistics alone. `clip` applies to its gradient. The further phases of DANN and
    SagNet are plain steps.
    """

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


def valley(losses: Sequence[float], tolerance: float) -> range:
    """Returns the segments to average, from the validation loss at the end of each.

    It opens at the first loss that the next two do not beat, and is empty until then. It closes before six
    in a row that are higher than those three's mean by the share `tolerance`.
    """
    starts = range(len(losses) - TO_OPEN + 1)
    first = next((at for at in starts if losses[at] == min(losses[at : at + TO_OPEN])), None)
    if first is None:
        return range(0)
    ceiling = (1 + tolerance) * fmean(losses[first : first + TO_OPEN])
    ends = range(first + 1, len(losses) - TO_CLOSE + 1)
    return range(first, next((at for at in ends if min(losses[at : at + TO_CLOSE]) > ceiling), len(losses)))


class SWAD(Part):
    """Averages every step's weights while the validation loss stays near its first minimum.

    Stochastic weight averaging, densely (Cha et al., 2021). If the validation loss falls to the end, the
    average is of the last segment alone. The authors' code may also take in up to three earlier segments,
    and stops training where the average ends. We average the stored weights, apply any final mask, and then
    measure BatchNorm's statistics again.
    """

    kind = "averaging"
    swad_every: Period = option(0.02, "Share of the run between looks at the validation loss")
    swad_tolerance: Weight = option(0.3, "How far the loss may rise within the average", search=(0.1, 1))
    static = True
    recent: Tensor  # the summed weights of the last few segments, whose fate may still change
    older: Tensor  # the sum of the earlier ones that lie in the valley
    losses: Tensor
    lengths: Tensor

    def prepare(self, network: Network) -> None:
        self.period = max(1, round(self.swad_every * self.steps))
        size, segments = sum(weight.numel() for weight in network.parameters()), -(-self.steps // self.period)
        self.register_buffer("recent", torch.zeros(TO_CLOSE, size))
        self.register_buffer("older", torch.zeros(size))
        self.register_buffer("losses", torch.zeros(segments))
        self.register_buffer("lengths", torch.zeros(segments, dtype=torch.long))

    @torch.no_grad()
    def after_step(self, trainer: Trainer) -> None:
        if trainer.step <= trainer.timeline.settled_at:
            return
        segment, place = divmod(trainer.step - trainer.timeline.settled_at - 1, self.period)
        slot = self.recent[segment % TO_CLOSE]
        if place == 0:
            if segment - TO_CLOSE in self.valley(segment):
                self.older += slot
            slot.zero_()
        slot += parameters_to_vector(trainer.network.parameters())
        if place + 1 == self.period or trainer.step == self.steps:
            self.losses[segment], self.lengths[segment] = trainer.validation_loss(), place + 1
        if trainer.step == self.steps:
            trainer.check_finite()
            self.take_average(trainer, segment + 1)

    def valley(self, count: int) -> range:
        return valley(self.losses[:count].tolist(), self.swad_tolerance)

    def take_average(self, trainer: Trainer, count: int) -> None:
        chosen = self.valley(count) or range(count - 1, count)  # the loss fell to the end
        total = self.older + sum(self.recent[at % TO_CLOSE] for at in chosen if at >= count - TO_CLOSE)
        length = int(self.lengths[chosen.start : chosen.stop].sum())
        weights = list(trainer.network.parameters())
        for weight, values in zip(weights, total.split([weight.numel() for weight in weights]), strict=True):
            weight.copy_(values.view_as(weight) / length)
        # BatchNorm's stored statistics belong to the last weights, not to the average.
        later = range(trainer.step, trainer.step + max(1, round(STATISTICS_SHARE * trainer.step)))
        with seeded(trainer.seed, "statistics", device=trainer.device):
            batches = (trainer.data.batch(at, self.run.batch_size).images for at in later)
            measure_statistics(trainer.network, batches)
        first = trainer.timeline.settled_at + chosen.start * self.period
        trainer.record("average", first_step=first + 1, last_step=first + length)
