"""Model selection: which of a run's networks is reported."""

from collections.abc import Mapping

import torch
from torch import Tensor

from data_prep.benchmark import Benchmark
from evil_lib.training.evaluation import accuracy, worst_group_accuracy
from evil_lib.training.trainer import Trainer

LABELS = {
    "last": "last step",
    "validation": "training-domain validation",
    "worst-group": "worst group of training-domain validation",
    "oracle": "oracle (sees the test domain)",
}
AVERAGED = "average, by training-domain validation loss"


class Selector:
    """Keeps the best network so far. Only the oracle is handed anything of the test domain."""

    def __init__(self, data: Benchmark, trainer: Trainer) -> None:
        options = trainer.options
        self.scoring = data.scoring
        self.split = data.validation
        if options.selection == "oracle":
            self.split = data.further.get("ood_validation", data.test)
        self.period = options.select_every or -(-options.steps // 10)
        averaged = any(part.kind == "averaging" for part in trainer.parts)  # it chooses its own steps
        self.label = AVERAGED if averaged and options.selection != "oracle" else LABELS[options.selection]
        self.active = options.selection != "last" and not averaged
        self.uses_groups = self.active and options.selection == "worst-group"
        self.score, self.step, self.weights = -1.0, options.steps, {}  # type: ignore[var-annotated]

    def look(self, trainer: Trainer, validation_accuracy: float | None = None) -> None:
        """`validation_accuracy` is this step's, if it has been measured already."""
        due = trainer.step % self.period == 0 or trainer.step == trainer.options.steps
        # A network from before the pruning would not have the method's density.
        if not (self.active and due and trainer.step > trainer.timeline.settled_at):
            return
        trainer.check_finite()
        score = validation_accuracy
        if self.uses_groups:
            score = worst_group_accuracy(trainer.network, self.split, self.scoring)
        elif score is None or trainer.options.selection == "oracle":
            score = accuracy(trainer.network, self.split, self.scoring)
        if score >= self.score:
            self.score, self.step = score, trainer.step
            self.weights = {
                name: value.to("cpu", copy=True) for name, value in trainer.network.state_dict().items()
            }

    def apply(self, trainer: Trainer) -> None:
        if self.weights:
            trainer.network.load_state_dict(self.weights)

    def state_dict(self) -> dict[str, Tensor]:
        return {"/best": torch.tensor([self.score, self.step], dtype=torch.float64), **self.weights}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.weights = dict(state)
        self.score, step = self.weights.pop("/best").tolist()
        self.step = int(step)
