"""One training step: a batch, the parts' losses, their gradients and the update. It knows no method."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from data_prep.support.errors import InputError
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.network import Network
from evil_lib.randomness import seeded
from evil_lib.training.acceleration import Accelerator
from evil_lib.training.batches import Batch, TrainingSet
from evil_lib.training.feed import Feed
from evil_lib.training.optimizers import Optimizers
from evil_lib.training.options import MachineOptions
from evil_lib.training.parts import ForwardOutput, Objective, Part, is_static
from evil_lib.training.timeline import Timeline


class Step:
    """With static parts, it is one fixed sequence of tensor operations for as long as `moved` and
    `warming_up` stay the same."""

    def __init__(
        self,
        network: Network,
        parts: Sequence[Part],
        data: TrainingSet,
        timeline: Timeline,
        machine: MachineOptions,
    ) -> None:
        self.network, self.parts, self.timeline, self.device = network, parts, timeline, data.device
        (self.objective,) = (part for part in parts if isinstance(part, Objective))
        self.optimizers = Optimizers(network, parts, timeline, machine)
        self.feed = Feed(data, timeline, self.optimizers.rates, machine)
        self.accelerator = Accelerator(
            network, self.device, timeline.options.precision, machine.compile, machine.graph
        )
        # Kept on the device, so that a step need not wait to read its own loss.
        self.losses = self.optimizers.weights[0].new_zeros(timeline.options.steps)
        self.number = 0
        self.seeding = True  # a graph cannot record that, so a recorded step draws nothing

    def turn_to(self, number: int) -> None:
        self.number = number
        self.feed.turn_to(number)

    def take(self) -> None:
        batch, number, clock, rates = self.feed.inputs()
        parts, moved, featurizer = self.active(), self.moved(), self.network.featurizer
        update = partial(
            self.optimizers.update, rates if self.optimizers.fused else self.optimizers.rates(self.number)
        )

        def backward() -> tuple[ForwardOutput, Tensor]:
            with featurizer.using(call=self.accelerator.call):
                forward, loss = self.loss(batch, clock)
            self.differentiate(loss, moved)
            return forward, loss

        with featurizer.using(masks=next(filter(None, (part.draw_masks for part in self.parts)), None)):
            forward, loss = backward()
            for part in parts:
                part.revise_gradients(self.network, backward)
            update()
            for part in parts:
                if type(part).phases is not Part.phases:  # seeding takes time too
                    with self.seeded("phases"):
                        for further, own in part.phases(forward):
                            self.differentiate(further, moved if own is None else list(own))
                            update()
                part.commit(forward)
        self.losses.index_copy_(0, number[None], loss.detach().to(self.losses)[None])

    def warming_up(self) -> bool:
        return self.number < self.timeline.warmup_steps

    def active(self) -> list[Part]:
        """A warm-up is plain ERM, but on the samples that the method would draw and with their weights."""
        return [part for part in self.parts if not self.warming_up() or part.kind == "sampler"]

    def moved(self) -> list[nn.Parameter]:
        weights = [weight for weight in self.optimizers.weights if weight.requires_grad]
        for part in self.parts:
            weights = part.moves(weights, self.number)
        return weights

    def seeded(self, purpose: str) -> AbstractContextManager[Any]:
        """By the step, so that a second pass replays the first one's random draws."""
        key = self.timeline.options.seed, purpose, self.number
        return seeded(*key, device=self.device) if self.seeding else nullcontext()

    def loss(self, batch: Batch, clock: Tensor) -> tuple[ForwardOutput, Tensor]:
        parts, on_host = self.active(), self.timeline.clock(self.number)
        with self.seeded("step"), ExitStack() as hooks:
            for part in parts:
                hooks.enter_context(part.around(self.network))
            run = partial(Objective.forward, self.objective) if self.warming_up() else self.objective
            forward = run(self.network, batch)
            for part in parts:
                forward = part.reweigh(forward)
            terms = [part.loss(forward, clock if is_static(type(part)) else on_host) for part in parts]
        for part, term in zip(parts, terms, strict=True):
            if term.ndim if isinstance(term, Tensor) else not isinstance(term, Real):
                raise InputError(f"The loss of {type(part).__name__} must be one number, such as a mean.")
        return forward, torch.as_tensor(sum(terms, forward.losses.mean() if self.warming_up() else 0))

    def differentiate(self, loss: Tensor, moved: list[nn.Parameter]) -> None:
        if not loss.requires_grad:
            raise InputError("The loss has no gradient. Look for a detach(), item() or no_grad() in it.")
        for optimizer in self.optimizers.all:
            optimizer.zero_grad()
        loss.backward(inputs=moved)

    def gradients(self, number: int, batch: Batch, weights: Mapping[str, nn.Parameter]) -> dict[str, Tensor]:
        self.number, clock = number, torch.full((), self.timeline.clock(number), device=self.device)
        with throwaway_buffers(self.network):
            loss = self.loss(batch, clock)[1]
            gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        return dict(zip(weights, gradients, strict=True))
