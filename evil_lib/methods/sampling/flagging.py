"""The base of the parts that train a bias model first, and flag the training samples that it gets wrong."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from data_prep.support.options import Options, option
from evil_lib.methods.sampling.bias_model import BiasModel, generalised, small_bias_model
from evil_lib.methods.sampling.probe import probe
from evil_lib.networks.network import Network
from evil_lib.randomness import seeded
from evil_lib.training.batches import TrainingSet
from evil_lib.training.evaluation import predict
from evil_lib.training.parts import Part
from evil_lib.training.view import TrainerView

SMALL_LR, SMALL_STEPS = 0.01, 300
COPY_SHARE = 0.3  # of the run's steps: the most that a copy of the network takes as a bias model


@dataclass(frozen=True)
class BiasModelOptions(Options):
    scout: Literal["small", "network", "probe"] = option(
        "small",
        "The bias model: convolutions on a thumbnail, a copy of the network, or a probe of an early stage",
    )


class Flagging(Part):
    kind = "sampler"
    options_class: ClassVar[type[Options]] = BiasModelOptions
    guesses: Tensor  # the bias model's class for each training sample
    chances: Tensor  # the probability that it gave the label

    def prepare(self, network: Network) -> None:
        self.class_count = network.class_count
        self.register_buffer("guesses", torch.zeros(0, dtype=torch.long))
        self.register_buffer("chances", torch.zeros(0))

    def before_training(self, trainer: TrainerView) -> None:
        done = [part for part in trainer.parts if isinstance(part, Flagging) and len(part.guesses)]
        # Another part's bias model would be the same as this one's.
        if done and self not in done and isinstance(self.options, BiasModelOptions):
            self.guesses, self.chances = done[0].guesses, done[0].chances
        if not len(self.guesses):
            labels = trainer.data.labels
            logits, guesses, notes = self.ask_probe(trainer) if self.probing else self.ask_bias_model(trainer)
            self.guesses = guesses.to(labels)
            self.chances = logits.softmax(1).to(labels.device).gather(1, labels[:, None])[:, 0]
            trainer.record("scout", flagged=int((self.guesses != labels).sum()), **notes)
        self.use_flags(trainer.data)

    @property
    def probing(self) -> bool:
        return isinstance(self.options, BiasModelOptions) and self.options.scout == "probe"

    def ask_probe(self, trainer: TrainerView) -> tuple[Tensor, Tensor, dict[str, float]]:
        """Where it finds no shortcut, it flags nothing."""
        labels = trainer.data.labels.cpu()
        found = probe(trainer.network, trainer.data.images, labels)
        if objection := found.objection():
            warnings.warn(
                f"No shortcut was found, so no image is flagged or favoured: {objection}.", stacklevel=2
            )
        notes = {"early_skill": found.early_skill, "last_skill": found.last_skill}
        return found.logits, labels.clone() if objection else found.logits.argmax(1), notes

    def ask_bias_model(self, trainer: TrainerView) -> tuple[Tensor, Tensor, dict[str, float]]:
        with seeded(trainer.seed, "scout", device=trainer.device):
            bias_model, notes = self.train_bias_model(trainer)
        logits = predict(bias_model.network, trainer.data.images)
        return logits, logits.argmax(1), notes

    def train_bias_model(self, trainer: TrainerView) -> tuple[BiasModel, dict[str, float]]:
        if self.options.scout == "network":
            bias_model, most = self.copy_of_network(trainer, generalised), int(COPY_SHARE * self.steps)
        else:
            # Below about a thousand images, a wider one would learn the exceptions by heart.
            width = min(32, max(8, len(trainer.data.labels) // 32))
            small = small_bias_model(trainer.network.image_shape[0], self.class_count, width)
            bias_model, most = BiasModel(small, trainer.data, 4 * width, SMALL_LR, generalised), SMALL_STEPS
        steps, churn = bias_model.train_until_settled(most)
        return bias_model, {"scout_steps": steps, "churn": churn}

    def copy_of_network(self, trainer: TrainerView, soften: Any) -> BiasModel:
        size, lr = self.run.batch_size * self.domain_count, self.run.lr * self.run.adam_share
        return BiasModel(copy.deepcopy(trainer.network), trainer.data, size, lr, soften)

    def use_flags(self, data: TrainingSet) -> None:
        raise NotImplementedError

    def flags(self, labels: Tensor) -> dict[str, Tensor]:
        """The columns of `Run.flags`."""
        rows = torch.nonzero(self.guesses != labels)[:, 0]
        return {"row": rows, "guess": self.guesses[rows], "chance": self.chances[rows]}

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **more: Any) -> None:
        # A fresh part does not know yet how many samples there are.
        for name, buffer in self.state_dict().items():
            setattr(self, name, buffer.new_empty(state_dict[prefix + name].shape))
        super()._load_from_state_dict(state_dict, prefix, *args, **more)
