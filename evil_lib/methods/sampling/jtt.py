"""Just train twice (Liu et al., 2021)."""

import torch

from data_prep.support.options import Options, Period, Positive, option
from evil_lib.methods.sampling.bias_model import BiasModel
from evil_lib.methods.sampling.flagging import Flagging
from evil_lib.training.batches import TrainingSet
from evil_lib.training.view import TrainerView


class JTT(Flagging):
    """Trains a copy of the network briefly, and then draws the samples that it got wrong more often."""

    options_class = Options  # its bias model is always a copy of the network
    jtt_length: Period = option(
        0.05, "Length of the first training, as a share of the run", search=(0.02, 0.5)
    )
    jtt_weight: Positive = option(20.0, "How many times as often its mistakes are drawn", search=(2, 200))
    static = True

    def train_bias_model(self, trainer: TrainerView) -> tuple[BiasModel, dict[str, float]]:
        bias_model = self.copy_of_network(trainer, lambda losses: losses)
        bias_model.train(steps := max(1, round(self.jtt_length * self.steps)))
        return bias_model, {"scout_steps": steps}

    def use_flags(self, data: TrainingSet) -> None:
        data.weigh(torch.where(self.guesses != data.labels, self.jtt_weight, 1.0).cpu())
