"""All that differs from one step to the next, handed over in tensors that stay where they are.

The host works out a block of steps at a time, as tables on the device. A step looks up its own line.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from evil_lib.devices import fill
from evil_lib.training.augmentation import transform
from evil_lib.training.batches import Batch, TrainingSet, read_ahead
from evil_lib.training.options import MachineOptions
from evil_lib.training.timeline import Timeline

BLOCK = 64  # steps


class Inputs(NamedTuple):
    batch: Batch
    number: Tensor  # of the step in the run
    clock: Tensor  # and in its stage; see `Timeline.clock`
    rates: Tensor


class Feed:
    def __init__(
        self,
        data: TrainingSet,
        timeline: Timeline,
        rates: Callable[[int], list[float]],
        machine: MachineOptions,
    ) -> None:
        self.data, self.timeline, self.rates = data, timeline, rates
        self.fixed_shapes = machine.graph or data.device.type != "cpu"
        compiled = machine.compile and data.device.type == "cuda"
        self.transform = torch.compile(transform, dynamic=False) if compiled else transform
        self.tables: dict[str, Tensor] = {}
        self.line = torch.zeros(1, dtype=torch.long, device=data.device)
        self.steps, self.upcoming = range(0), 0
        self.pixels: Tensor | None = None  # of a streamed set's batch
        self.files: Iterator[Tensor] | None = None

    def turn_to(self, step: int) -> None:
        """On the host, before the step."""
        if step != self.upcoming or step not in self.steps:
            self._fill(range(step, min(step + BLOCK, self.timeline.options.steps)))
        self.line.fill_(step - self.steps.start)
        self.upcoming = step + 1
        if self.files:
            pixels = next(self.files)
            if self.pixels is None:
                self.pixels = torch.empty_like(pixels, device=self.data.device)
            fill(self.pixels, pixels)

    def inputs(self) -> Inputs:
        """On the device, within the step."""
        line = {name: table.index_select(0, self.line)[0] for name, table in self.tables.items()}
        batch = self.data.gather(line["rows"], self.pixels)
        if self.data.augmented:
            batch = batch._replace(images=self.transform(batch.images, line["draws"], self.fixed_shapes))
        return Inputs(batch, line["times"][0], line["times"][1], line["rates"])

    def _fill(self, steps: range) -> None:
        data, self.steps = self.data, steps
        rows = data.rows_of(steps, self.timeline.options.batch_size)
        # A CPU's optimiser reads its rate as a Python float would be; a GPU's takes float32 alone.
        precision = torch.float64 if data.device.type == "cpu" else torch.float32
        block = {
            "rows": rows,
            "times": torch.tensor([(step, self.timeline.clock(step)) for step in steps]),
            "rates": torch.tensor([self.rates(step) for step in steps], dtype=precision),
        }
        if data.augmented:
            block["draws"] = torch.stack([data.augmentation(step, rows.shape[1]) for step in steps])
        for name, values in block.items():
            if name not in self.tables:
                self.tables[name] = torch.empty(
                    BLOCK, *values.shape[1:], dtype=values.dtype, device=data.device
                )
            fill(self.tables[name][: len(steps)], values)
        if not isinstance(data.images, Tensor):
            self.files = read_ahead((data.images[each] for each in rows), data.device)
