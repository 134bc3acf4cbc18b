"""Just train twice (Liu et al., 2021)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from data_prep.options import Options, Period, Positive, option
from evil_lib.sampling.flagging import Flagging
from evil_lib.sampling.scout import Scouting
from evil_lib.training.batches import TrainingSet

if TYPE_CHECKING:
    from evil_lib.training.loop import Trainer


@dataclass(frozen=True)
class JTTOptions(Options):
    jtt_length: Period = option(
        0.05, "Length of the first training, as a share of the run", search=(0.02, 0.5)
    )
    jtt_weight: Positive = option(20.0, "How many times as often its mistakes are drawn", search=(2, 200))


class JTT(Flagging):
    """Trains a copy of the network briefly, and then draws the samples that it got wrong more often."""

    options_class = JTTOptions

    def send_scout(self, trainer: "Trainer") -> tuple[Scouting, dict[str, float]]:
        scouting = self.copy_as_scout(trainer, lambda losses: losses)
        scouting.train(steps := max(1, round(self.options.jtt_length * self.steps)))
        return scouting, {"scout_steps": steps}

    def use_flags(self, data: TrainingSet) -> None:
        data.weigh(torch.where(self.guesses != data.labels, self.options.jtt_weight, 1.0).cpu())
