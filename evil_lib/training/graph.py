"""Recording the step once, and replaying it without Python: on a GPU, as a CUDA graph."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from evil_lib.networks.masked import Masks
from evil_lib.training.parts import is_static
from evil_lib.training.step import Step
from evil_lib.training.tracing import Obstacles, Tape, watched_by

WARM_UPS = 2  # eager steps before a recording: one makes the optimiser's state, and the next is examined


class Graph:
    """Takes `step`, and records it again whenever its shape changes. A step that cannot be recorded is
    taken eagerly, with a warning that says why."""

    def __init__(self, step: Step) -> None:
        self.step, self.featurizer = step, step.network.featurizer
        self.modules = [module for owner in (step.network, *step.parts) for module in owner.modules()]
        self.masks: Masks = {}  # the recording's own copies, because `set_masks` brings new tensors
        self.replay: Callable[[], object] | None = None
        self.last_shape: object = None
        self.age = self.recordings = 0
        # cuBLAS keeps its workspace by stream, so graphs that run at once must be recorded on their own.
        self.stream = torch.cuda.Stream(step.device) if step.device.type == "cuda" else None
        self.obstacle = ""  # why the step is taken eagerly after all
        if names := [type(part).__name__ for part in step.parts if not is_static(type(part))]:
            self.give_up(f"{names[0]} does not declare itself static")

    def take(self) -> None:
        if self.obstacle:
            return self.step.take()
        masks = self.featurizer.masks
        if (shape := (self.shape(), list(masks))) != self.last_shape:
            self.last_shape, self.age, self.replay = shape, 0, None
        self.age += 1
        if self.replay:
            if masks:
                torch._foreach_copy_(list(self.masks.values()), list(masks.values()))
            self.replay()
        elif self.age <= WARM_UPS:
            self.warm_up(Obstacles() if self.age == WARM_UPS else None)
        else:
            self.record(masks)

    def shape(self) -> list[Any]:
        """What a recording takes for granted. This runs every step, hence the private `_buffers`."""
        buffers = [buffer for module in self.modules for buffer in module._buffers.values()]
        tensors = [tensor for tensor in (*self.step.moved(), *buffers) if tensor is not None]
        return [self.step.warming_up(), *(tensor.data_ptr() for tensor in tensors)]

    def warm_up(self, obstacles: Obstacles | None) -> None:
        before = self.shape(), self.featurizer.mask_buffers
        with self.own_stream(), watched_by(obstacles) if obstacles else nullcontext():
            self.step.take()
        if (self.shape(), self.featurizer.mask_buffers) != before:
            self.give_up("it replaces a buffer or a mask, where it must write in place with copy_")
        elif obstacles and obstacles.found:
            self.give_up(obstacles.found[0])

    def record(self, masks: Masks) -> None:
        self.masks = {name: mask.clone() for name, mask in masks.items()}
        self.featurizer.set_masks(self.masks)
        self.step.seeding = False
        try:
            self.replay = self.capture() if self.stream else Tape.of(self.step.take).replay
        finally:
            self.step.seeding = True
            self.featurizer.set_masks(masks)
        self.recordings += 1

    def capture(self) -> Callable[[], object]:
        graph = torch.cuda.CUDAGraph()
        # Other threads may go on using the GPU, such as a notebook's.
        capturing = torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local")
        with self.own_stream(), self.step.optimizers.capturable(), capturing:
            self.step.take()
        graph.replay()  # capturing runs nothing
        return graph.replay

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        if not self.stream:
            yield
            return
        usual = torch.cuda.current_stream(self.step.device)
        self.stream.wait_stream(usual)
        with torch.cuda.stream(self.stream):
            yield
        usual.wait_stream(self.stream)

    def give_up(self, reason: str) -> None:
        self.obstacle = reason
        warnings.warn(f"The step runs eagerly despite graph=true: {reason}.", stacklevel=2)
