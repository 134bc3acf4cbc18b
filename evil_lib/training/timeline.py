"""When things happen in a run: its warm-up, its stages, and the fall of its learning rate."""

import math
from bisect import bisect_right
from dataclasses import dataclass

from evil_lib.training.options import RunOptions


@dataclass(frozen=True)
class Timeline:
    options: RunOptions
    warmup_steps: int  # taken as plain ERM
    settled_at: int  # the step after which the network may be selected or averaged
    stages: tuple[int, ...]  # the first step of each, and then the run's end

    def steps_in_stage(self, step: int) -> int:
        return step - self.stages[bisect_right(self.stages, step) - 1]

    def clock(self, step: int) -> int:
        """What schedules read at `step`: it runs from 0 to `steps` in every stage."""
        stage = bisect_right(self.stages, step)
        start, end = self.stages[stage - 1], self.stages[stage]
        return (step - start) * self.options.steps // (end - start)

    def learning_rate(self, step: int) -> float:
        options, clock = self.options, self.clock(step)
        if options.zero_shot:
            return 0.0
        if options.schedule == "constant":
            return options.lr
        if options.schedule == "step":
            drops = sum(clock >= round(share * options.steps) for share in options.lr_drops)
            return options.lr * options.lr_factor**drops
        return options.lr * (1 + math.cos(math.pi * clock / options.steps)) / 2
