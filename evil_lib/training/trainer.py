"""The training loop. It owns the optimisers and calls the parts' hooks; it knows no method by name."""

import copy
import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from data_prep.benchmark import Split
from data_prep.support.errors import InputError
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.network import Network
from evil_lib.randomness import seeded
from evil_lib.training.acceleration import Accelerator
from evil_lib.training.batches import TrainingSet
from evil_lib.training.evaluation import mean_loss, predict
from evil_lib.training.options import MachineOptions, RunOptions
from evil_lib.training.parts import Batch, ForwardOutput, Objective, Part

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
        (self.objective,) = (part for part in parts if isinstance(part, Objective))
        self.data, self.options, self.seed, self._validation = data, options, options.seed, validation
        self.warmup_steps = max(part.warmup_steps() for part in parts)
        self.settled_at = max(self.warmup_steps, *(part.settled_at() for part in parts))
        self._stages = sorted({0, options.steps, *(step for part in parts for step in part.stage_starts())})
        self._initial = copy.deepcopy(network.state_dict()) if len(self._stages) > 2 else {}
        self.machine = machine = machine or MachineOptions()
        if machine.compile and (refusing := [type(part).__name__ for part in parts if not part.compilable]):
            raise InputError(
                f"{refusing[0]} makes two passes that a compiled graph would mix up. Unset compile."
            )
        self._accelerator = Accelerator(network.featurizer, self.device, options.precision, machine.compile)
        # The fused kernels have been run on a CPU only.
        self._fused = True if self.device.type == "cpu" or machine.fused else None
        self.step = 0  # steps taken so far
        self.events: list[dict[str, Any]] = []
        # Kept on the device, so that a step need not wait to read its own loss.
        self.losses = torch.zeros(options.steps, device=self.device)
        self._arranged = False
        self.reset_optimizer()

    def arrange(self) -> None:
        """Let the parts weigh or regroup the samples, unless they have."""
        for part in [] if self._arranged else self.parts:
            part.arrange(self)
        self._arranged = True

    def advance(self) -> None:
        """Take one step."""
        self.arrange()
        if self.step in self._stages[1:]:
            self.reset_optimizer()
        for part in self.parts:
            part.before_step(self)
        batch = self.data.batch(self.step, self.options.batch_size)
        active, moved = self._active(), self._moved()
        forward, loss = self._backward(batch, moved)
        for part in active:
            part.revise_gradients(self.network, lambda: self._backward(batch, moved))
        self._update()
        for part in active:
            self._take_phases(part, forward, moved)
            part.commit(forward)
        self.losses[self.step] = loss.detach()
        self.step += 1
        for part in self.parts:
            part.after_step(self)

    def steps_in_stage(self) -> int:
        return self.step - self._stages[bisect_right(self._stages, self.step) - 1]

    def clock(self, step: int) -> int:
        """What schedules read at `step`: it runs from 0 to `steps` in every stage."""
        stage = bisect_right(self._stages, step)
        start, end = self._stages[stage - 1], self._stages[stage]
        return (step - start) * self.options.steps // (end - start)

    def gradients(self, batch: Batch, weights: Mapping[str, nn.Parameter]) -> dict[str, Tensor]:
        """The training loss's gradient on another batch, without any effect on the run."""
        with throwaway_buffers(self.network):
            gradients = torch.autograd.grad(
                self._loss(batch)[1], list(weights.values()), materialize_grads=True
            )
        return dict(zip(weights, gradients, strict=True))

    def validation_loss(self) -> float:
        """On held-out images of the training domains."""
        assert self._validation is not None
        return mean_loss(self.network, self._validation)

    def rewind(self) -> None:
        """For a part with stages: put the network back as it was before the first step."""
        self.network.load_state_dict(self._initial or self.network.state_dict())

    def reset_optimizer(self) -> None:
        """`optimizer` moves the network. Parameters that belong to a part have an Adam of their own."""
        options, betas = self.options, self.objective.adam_betas
        shared: dict[str, Any] = {"lr": options.lr, "fused": self._fused}
        weights = list(self.network.parameters())
        self.optimizer: torch.optim.Optimizer = (
            torch.optim.Adam(weights, betas=betas, weight_decay=options.weight_decay, **shared)
            if options.optimizer == "adam"
            else torch.optim.SGD(weights, momentum=0.9, weight_decay=options.weight_decay, **shared)
        )
        self._own = {
            part: torch.optim.Adam(own, betas=betas, **shared)
            for part in self.parts
            if (own := part.own_parameters())
        }
        self.optimizers = [self.optimizer, *self._own.values()]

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

    def _active(self) -> list[Part]:
        """A warm-up is plain ERM, but on the samples that the method would draw and with their weights."""
        return [part for part in self.parts if self.step >= self.warmup_steps or part.kind == "sampler"]

    def _moved(self) -> list[nn.Parameter]:
        weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        for part in self.parts:
            weights = part.moves(weights, self.step)
        return weights

    def _loss(self, batch: Batch) -> tuple[ForwardOutput, Tensor]:
        # Seeded by the step, so that a second pass replays the first one's random draws.
        with seeded(self.seed, "step", self.step, device=self.device), ExitStack() as hooks:
            parts, warming_up = self._active(), self.step < self.warmup_steps
            for part in parts:
                hooks.enter_context(part.around(self.network))
            run = partial(Objective.forward, self.objective) if warming_up else self.objective
            forward = run(self.network, batch)
            for part in parts:
                forward = part.reweigh(forward)
            terms = [part.loss(forward, self.clock(self.step)) for part in parts]
        for part, term in zip(parts, terms, strict=True):
            if term is None or torch.as_tensor(term).ndim:
                raise InputError(f"The loss of {type(part).__name__} must be one number, such as a mean.")
        return forward, torch.as_tensor(sum(terms, forward.losses.mean() if warming_up else 0))

    def _backward(self, batch: Batch, moved: list[nn.Parameter]) -> tuple[ForwardOutput, Tensor]:
        with self._accelerator.engaged():
            forward, loss = self._loss(batch)
        self._differentiate(loss, moved)
        return forward, loss

    def _differentiate(self, loss: Tensor, moved: list[nn.Parameter]) -> None:
        if not loss.requires_grad:
            raise InputError("The loss has no gradient. Look for a detach(), item() or no_grad() in it.")
        for optimizer in self.optimizers:
            optimizer.zero_grad()
        loss.backward(inputs=moved)

    def _take_phases(self, part: Part, forward: ForwardOutput, moved: list[nn.Parameter]) -> None:
        if type(part).phases is Part.phases:  # seeding takes time too
            return
        with seeded(self.seed, "phases", self.step, device=self.device):
            for loss, own in part.phases(forward):
                self._differentiate(loss, moved if own is None else list(own))
                self._update()

    def _update(self) -> None:
        """Moves whatever has a gradient."""
        lr = self.options.lr
        if self.options.schedule == "cosine":
            lr = lr * (1 + math.cos(math.pi * self.clock(self.step) / self.options.steps)) / 2
        self.optimizer.param_groups[0]["lr"] = lr
        with self.network.featurizer.frozen():
            self.optimizer.step()
        for part, optimizer in self._own.items():
            optimizer.param_groups[0]["lr"] = part.own_learning_rate(lr * self.options.adam_share)
            optimizer.step()
