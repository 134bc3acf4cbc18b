"""The training loop. It names no method: all that differs between methods is in their parts' hooks.

Read it from the top. `train_steps` is the loop, `Trainer.advance` is one step with the parts' events around
it, and `Trainer.take_step` is the step itself.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from data_prep.benchmark import Split
from data_prep.support.errors import InputError
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.masked import gradients_by_name
from evil_lib.networks.network import Network
from evil_lib.randomness import seeded
from evil_lib.training.acceleration import Accelerator, Graph
from evil_lib.training.batches import Batch, Feed, TrainingSet
from evil_lib.training.evaluation import mean_loss, predict
from evil_lib.training.history import History
from evil_lib.training.optimizers import Optimizers
from evil_lib.training.options import MachineOptions, RunOptions, Timeline
from evil_lib.training.parts import ForwardOutput, Objective, Part, is_static

CHECKED_IMAGES = 8


def train_steps(trainer: "Trainer", history: History, save_checkpoint: Callable[[], None]) -> Iterator[None]:
    """Trains to the last step, and yields after each, so that the caller can stop or let another seed go."""
    last_step = trainer.options.steps
    while trainer.step < last_step:
        trainer.advance()
        new_rows = history.log()
        if trainer.step % trainer.machine.checkpoint_every == 0 and trainer.step < last_step:
            save_checkpoint()
        history.announce(new_rows)
        yield


class Trainer:
    """A network in training, with its method's parts. The parts' events are handed this object.

    It holds neither the test images nor any sample's group, so no part can learn them from it.
    """

    def __init__(
        self,
        network: Network,
        parts: Sequence[Part],
        data: TrainingSet,
        options: RunOptions,
        validation: Split | None = None,
        machine: MachineOptions | None = None,
    ) -> None:
        self.data, self.device, self.validation = data, data.device, validation
        self.options, self.seed, self.machine = options, options.seed, machine or MachineOptions()
        self.network = network.to(self.device).train()
        self.parts = [part.to(self.device) for part in parts]
        (self.objective,) = (part for part in parts if isinstance(part, Objective))
        self.timeline = Timeline.of(options.steps, parts)
        self.first_weights = copy.deepcopy(network.state_dict()) if len(self.timeline.stages) > 2 else {}
        self.optimizers = Optimizers(network, parts, options, self.timeline, self.machine)
        self.feed = Feed(data, options, self.timeline, self.optimizers.rates, self.machine)
        self.accelerator = Accelerator(
            network, self.device, options.precision, self.machine.compile, self.machine.graph
        )
        # Kept on the device, so that a step need not wait to read its own loss.
        self.losses = self.optimizers.weights[0].new_zeros(options.steps)
        self.graph = Graph(network, parts, self.device) if self.machine.graph else None
        self.step = 0  # how many have been taken
        self.events: list[dict[str, Any]] = []
        self.begun = False
        self.seeding = True  # off while a graph records the step, since seeding cannot be recorded

    def begin(self) -> None:
        """Lets the parts weigh or regroup the samples, unless they have."""
        if not self.begun:
            for part in self.parts:
                part.before_training(self)
        self.begun = True

    def advance(self) -> None:
        """Takes one step, with the parts' events before and after it."""
        self.begin()
        if self.step in self.timeline.stages[1:]:
            self.optimizers.reset()
        for part in self.parts:
            part.before_step(self)  # here a sparsifier prunes, or swaps weights
        self.feed.turn_to(self.step)
        if self.graph:
            self.graph.take_step(self)  # the same step, replayed without Python
        else:
            self.take_step()
        self.step += 1
        for part in self.parts:
            part.after_step(self)

    def take_step(self) -> None:
        """Draws a batch, adds up the parts' losses on it, and updates the weights.

        For EVIL and most other methods, only `forward_and_backward` and the first `update` do anything.
        """
        # Beside the batch come the step's number, what schedules read (the same number, unless the run has
        # stages) and the learning rates. They are tensors, so that a graph can replay the step.
        batch, number, clock, rates = self.feed.inputs()
        parts, moved, featurizer = self.active_parts(), self.moved(), self.network.featurizer

        def forward_and_backward() -> tuple[ForwardOutput, Tensor]:
            with featurizer.using(call=self.accelerator.call):
                forward, loss = self.loss(batch, clock)
            self.backward(loss, moved)
            return forward, loss

        draw_masks = next((part.draw_masks for part in self.parts if part.draw_masks), None)
        with featurizer.using(masks=draw_masks):
            forward, loss = forward_and_backward()
            for part in parts:
                part.revise_gradients(self.network, forward_and_backward)
            self.update(rates)
            for part in parts:
                if type(part).phases is not Part.phases:  # most have none, and seeding takes time
                    with self.seeded("phases"):
                        for further_loss, weights in part.phases(forward):
                            self.backward(further_loss, moved if weights is None else list(weights))
                            self.update(rates)
                part.commit(forward)
        self.losses.index_copy_(0, number[None], loss.detach().to(self.losses)[None])

    def loss(self, batch: Batch, clock: Tensor) -> tuple[ForwardOutput, Tensor]:
        """Returns the forward pass over the batch, and the sum of the parts' losses."""
        parts, clock_on_host = self.active_parts(), self.timeline.clock(self.step)
        with self.seeded("step"), ExitStack() as hooks:
            for part in parts:
                hooks.enter_context(part.around(self.network))
            if self.warming_up():  # the base class's plain pass, and not the objective's own
                forward = Objective.forward(self.objective, self.network, batch)
            else:
                forward = self.objective(self.network, batch)
            for part in parts:
                forward = part.reweigh(forward)
            # Only a static part, which a graph may record, gets the clock as a tensor.
            terms = [part.loss(forward, clock if is_static(type(part)) else clock_on_host) for part in parts]
        for part, term in zip(parts, terms, strict=True):
            if not (isinstance(term, Real) or (isinstance(term, Tensor) and term.ndim == 0)):
                raise InputError(f"The loss of {type(part).__name__} must be one number, such as a mean.")
        warm_up_loss = forward.losses.mean() if self.warming_up() else 0
        return forward, torch.as_tensor(sum(terms, warm_up_loss))

    def backward(self, loss: Tensor, moved: list[nn.Parameter]) -> None:
        if not loss.requires_grad:
            raise InputError("The loss has no gradient. Look for a detach(), item() or no_grad() in it.")
        for optimizer in self.optimizers.all:
            optimizer.zero_grad()
        loss.backward(inputs=moved)

    def update(self, rates: Tensor) -> None:
        """Moves whatever has a gradient. Pruned weights keep their values."""
        self.optimizers.clip()
        with self.network.featurizer.frozen():
            # Only a fused optimiser takes its learning rate as a tensor.
            self.optimizers.step(rates if self.optimizers.fused else self.optimizers.rates(self.step))

    def warming_up(self) -> bool:
        return self.step < self.timeline.warmup_steps

    def active_parts(self) -> list[Part]:
        """Returns the parts that join this step. A warm-up is the plain loss, on a sampler's samples."""
        return [part for part in self.parts if not self.warming_up() or part.kind == "sampler"]

    def moved(self) -> list[nn.Parameter]:
        """Returns the parameters that this step's loss moves."""
        weights = [weight for weight in self.optimizers.weights if weight.requires_grad]
        for part in self.parts:
            weights = part.moves(weights, self.step)
        return weights

    def seeded(self, purpose: str) -> AbstractContextManager[Any]:
        """Seeds torch by the step, so that a second pass makes the first one's random draws again."""
        return seeded(self.seed, purpose, self.step, device=self.device) if self.seeding else nullcontext()

    def finish(self) -> None:
        for part in self.parts:
            part.after_training(self)

    # The rest is what a part may ask for in an event.

    def gradients(self, batch: Batch, weights: Mapping[str, nn.Parameter]) -> dict[str, Tensor]:
        """Returns the gradients of the training loss on another batch. The run is not affected."""
        clock = torch.full((), self.timeline.clock(self.step), device=self.device)
        with throwaway_buffers(self.network):
            _, loss = self.loss(batch, clock)
            return gradients_by_name(loss, weights)

    def validation_loss(self) -> float:
        """Returns the mean cross-entropy on held-out images of the training domains."""
        assert self.validation is not None
        return mean_loss(self.network, self.validation)

    def rewind(self) -> None:
        """Puts the network back as it was before the first step. It is for a part that has stages."""
        self.network.load_state_dict(self.first_weights or self.network.state_dict())

    def record(self, event: str, **values: float) -> None:
        """Adds a row to `Run.events`."""
        self.events.append({"step": self.step, "event": event, **values})

    def check_finite(self) -> None:
        """Raises `DivergedError` once the loss or the network has blown up."""
        if broken := torch.nonzero(~self.losses[: self.step].isfinite())[:, 0].tolist():
            symptom = f"the loss became NaN or infinite at step {broken[0] + 1}"
        else:
            # The last update has had no loss taken after it, and evaluation uses other BatchNorm statistics.
            logits = predict(self.network, self.data.images[:CHECKED_IMAGES])
            if all(tensor.isfinite().all() for tensor in (logits, *self.network.state_dict().values())):
                return
            symptom = f"the network's values became NaN or infinite by step {self.step}"
        raise DivergedError(
            f"Training diverged: {symptom}. Lower the learning rate (lr={self.options.lr:g}) "
            "or the weight of the method's penalty."
        )


class DivergedError(InputError):
    """The loss or the network is no longer finite."""
