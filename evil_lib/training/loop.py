"""From the first step to the last, with the history, the model selection and the checkpoints between."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from statistics import fmean
from typing import Any

import torch

from data_prep.benchmark import Benchmark
from data_prep.support.progress import track
from evil_lib.networks.gates import channel_density
from evil_lib.training.evaluation import accuracy, evaluate
from evil_lib.training.history import History
from evil_lib.training.interruption import deferred_signals
from evil_lib.training.selection import Selector
from evil_lib.training.trainer import Trainer

OnLog = Callable[[dict[str, float]], object]  # is handed a row of the history


class Loop:
    """A trainer and what watches it. Where a checkpoint goes is for `save` to know."""

    def __init__(
        self,
        trainer: Trainer,
        data: Benchmark,
        save: Callable[["Loop"], None] = lambda _: None,
        on_log: OnLog | None = None,
    ) -> None:
        self.trainer, self.data, self.save, self.on_log = trainer, data, save, on_log
        self.history, self.selector = History(data, trainer), Selector(data, trainer)
        self.started = time.perf_counter()

    def advance(self) -> None:
        trainer, rows = self.trainer, self.history.rows
        trainer.advance()
        if logged := self.history.due(trainer):
            trainer.check_finite()
            rows.append(self.history.row(trainer))
        self.selector.look(trainer, rows[-1]["validation_accuracy"] if logged else None)
        if trainer.step % trainer.machine.checkpoint_every == 0 and trainer.step < trainer.options.steps:
            self.save(self)
        if logged:
            hand_over(rows[-1:], self.on_log)

    def progress(self) -> dict[str, Any]:
        seconds = time.perf_counter() - self.started
        return {"seconds": seconds, "events": self.trainer.events, "history": self.history.rows}

    def finish(self) -> dict[str, Any]:
        """Go back to the selected network, and measure it."""
        network, selector = self.trainer.network, self.selector
        selector.apply(self.trainer)
        self.trainer.finish()
        measures = {
            **evaluate(network, self.data),
            "density": network.featurizer.density(),
            "channel_density": channel_density(network),
            "selection": selector.label,
            "selected_step": selector.step,
        }
        if selector.uses_groups or any(part.uses_groups(part.options) for part in self.trainer.parts):
            measures["uses_groups"] = True
        if self.trainer.options.selection == "oracle":
            measures["oracle_accuracy"] = accuracy(network, selector.split, self.data.scoring)
        return measures


def hand_over(rows: Sequence[dict[str, float]], on_log: OnLog | None) -> None:
    if on_log is not None:
        for row in rows:
            on_log(dict(row))  # a copy, so that the history stays as it is


def _latest(loops: Sequence[Loop]) -> str:
    """From the histories' last rows. Asking a GPU for this step's loss would make it wait."""
    if not (rows := [row for loop in loops for row in loop.history.rows[-1:]]):
        return ""
    loss, validation = (fmean(row[name] for row in rows) for name in ("loss", "validation_accuracy"))
    return f"loss {loss:.3f}, validation {validation:.1%}"


def take_turns(loops: Sequence[Loop], label: str) -> None:
    """Train to the end, a step of each in turn. On a GPU each has a stream, so their steps overlap."""
    first = loops[0].trainer
    shared = len(loops) > 1 and first.device.type == "cuda"
    streams = [torch.cuda.stream(torch.cuda.Stream(first.device)) if shared else nullcontext() for _ in loops]

    def join() -> None:
        if shared:
            torch.cuda.synchronize(first.device)

    def save_all() -> None:
        join()
        for loop in loops:
            loop.save(loop)

    join()
    start = min(loop.trainer.step for loop in loops)
    try:
        with deferred_signals(save_all) as between_steps:
            for step in track(label, start, first.options.steps, news=lambda: _latest(loops)):
                for loop, stream in zip(loops, streams, strict=True):
                    if loop.trainer.step == step:  # a resumed one may be ahead
                        with stream:
                            loop.advance()
                between_steps()
    finally:
        join()
