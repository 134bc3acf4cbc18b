"""A run's state, taken forward: the parts' events, which are ordinary Python, and between them the step."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from data_prep.benchmark import Split
from data_prep.support.errors import InputError
from evil_lib.networks.network import Network
from evil_lib.training.batches import Batch, TrainingSet
from evil_lib.training.evaluation import mean_loss, predict
from evil_lib.training.graph import Graph
from evil_lib.training.options import MachineOptions, RunOptions
from evil_lib.training.parts import Part
from evil_lib.training.step import Step
from evil_lib.training.timeline import Timeline
from evil_lib.training.view import TrainerView

CHECKED_IMAGES = 8


class DivergedError(InputError):
    """The loss or the network is no longer finite."""


class Trainer:
    def __init__(
        self,
        network: Network,
        parts: Sequence[Part],
        data: TrainingSet,
        options: RunOptions,
        validation: Split | None = None,
        machine: MachineOptions | None = None,
    ) -> None:
        self.device = data.device
        self.network = network.to(self.device).train()
        self.parts = [part.to(self.device) for part in parts]
        self.data, self.options, self.seed, self._validation = data, options, options.seed, validation
        self.machine = machine = machine or MachineOptions()
        if machine.compile and (refusing := [type(part).__name__ for part in parts if not part.compilable]):
            raise InputError(
                f"{refusing[0]} makes two passes that a compiled graph would mix up. Unset compile."
            )
        warmup = max(part.warmup_steps for part in parts)
        stages = sorted({0, options.steps, *(step for part in parts for step in part.stage_starts)})
        self.timeline = Timeline(options, warmup, max(warmup, *(p.settled_at() for p in parts)), (*stages,))
        self._initial = copy.deepcopy(network.state_dict()) if len(stages) > 2 else {}
        self._step = Step(network, self.parts, data, self.timeline, machine)
        self.graph = Graph(self._step) if machine.graph else None
        self.optimizers, self.losses = self._step.optimizers, self._step.losses
        self.step = 0  # steps taken so far
        self.events: list[dict[str, Any]] = []
        self._begun = False

    def begin(self) -> None:
        """Let the parts weigh or regroup the samples, unless they have."""
        for part in [] if self._begun else self.parts:
            part.before_training(self.view())
        self._begun = True

    def advance(self) -> None:
        """Take one step, with the events before and after it."""
        self.begin()
        if self.step in self.timeline.stages[1:]:
            self.optimizers.reset()
        view = self.view()
        for part in self.parts:
            part.before_step(view)
        self._step.turn_to(self.step)
        (self.graph or self._step).take()
        self.step += 1
        view = self.view()
        for part in self.parts:
            part.after_step(view)

    def finish(self) -> None:
        """Let the parts have the last word on the network."""
        for part in self.parts:
            part.after_training(self.view())

    def view(self) -> TrainerView:
        return TrainerView(
            *(self.step, self.seed, self.device, self.timeline),
            *(self.network, self.parts, self.data, self.optimizers.main),
            gradients=self.gradients,
            validation_loss=self.validation_loss,
            check_finite=self.check_finite,
            record=self.record,
            reset_optimizer=self.optimizers.reset,
            rewind=self.rewind,
        )

    def gradients(self, batch: Batch, weights: Mapping[str, nn.Parameter]) -> dict[str, Tensor]:
        return self._step.gradients(self.step, batch, weights)

    def validation_loss(self) -> float:
        assert self._validation is not None
        return mean_loss(self.network, self._validation)

    def rewind(self) -> None:
        self.network.load_state_dict(self._initial or self.network.state_dict())

    def record(self, event: str, **values: float) -> None:
        self.events.append({"step": self.step, "event": event, **values})

    def check_finite(self) -> None:
        """Refuse to go on, or to store anything, once the loss or the network has blown up."""
        broken = torch.nonzero(~self.losses[: self.step].isfinite())[:, 0].tolist()
        if broken:
            raise self._diverged(f"the loss became NaN or infinite at step {broken[0] + 1}")
        # The last update has had no loss taken after it, and evaluation uses other BatchNorm statistics.
        logits = predict(self.network, self.data.images[:CHECKED_IMAGES])
        if not all(tensor.isfinite().all() for tensor in (logits, *self.network.state_dict().values())):
            raise self._diverged(f"the network's values became NaN or infinite by step {self.step}")

    def _diverged(self, symptom: str) -> DivergedError:
        return DivergedError(
            f"Training diverged: {symptom}. Lower the learning rate (lr={self.options.lr:g}) "
            "or the weight of the method's penalty."
        )
