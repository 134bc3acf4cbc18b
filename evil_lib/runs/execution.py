"""Training runs in their folders: from the last checkpoint to the stored result."""

import copy
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from data_prep.benchmark import Benchmark
from evil_lib.devices import true_float32
from evil_lib.methods.register import own_code
from evil_lib.methods.sampling.flagging import Flagging
from evil_lib.runs import store
from evil_lib.runs.run import Run, assemble
from evil_lib.runs.spec import RunSpec
from evil_lib.training import checkpoints, shortage
from evil_lib.training.loop import Loop, OnLog, hand_over, take_turns
from evil_lib.training.memory import keep_freed_memory

LONG_RUN_SECONDS = 10


def execute(
    data: Benchmark, runs: Sequence[tuple[RunSpec, Path | None]], on_log: OnLog | None = None
) -> list[Run]:
    """The runs take turns, a step each. The caller holds their folders' locks."""
    keep_freed_memory()
    config, seeds = runs[0][0].header["config"], (str(spec.header["config"]["seed"]) for spec, _ in runs)
    with shortage.explained(config), true_float32():
        started = [_Execution(spec, data, folder, on_log) for spec, folder in runs]
        take_turns([each.loop for each in started], f"{config['method']}, seed {', '.join(seeds)}")
        finished = [each.finish() for each in started]
    del started  # nothing refers back to these, so their tensors go now
    torch.cuda.empty_cache()
    return finished


def _save(folder: Path | None, header: store.Record, loop: Loop) -> None:
    if folder:
        loop.trainer.check_finite()
        store.write_checkpoint(folder, checkpoints.capture(loop), header | loop.progress())


class _Execution:
    def __init__(self, spec: RunSpec, data: Benchmark, folder: Path | None, on_log: OnLog | None) -> None:
        self.spec, self.folder, self.header = spec, folder, copy.deepcopy(spec.header)
        self.loop = Loop(spec.new_trainer(data), data, partial(_save, folder, self.header), on_log)
        if folder:
            self.resume(folder)
            hand_over(self.loop.history.rows, on_log)

    def resume(self, folder: Path) -> None:
        named = ("config", "data", "provenance")
        if (folder / store.MODEL).exists():  # stopped just before its result, or somebody else's file
            self.spec.refuse_other(store.read_tensors(folder / store.MODEL, named)[1], folder)
        if not (checkpoint := store.read_checkpoint(folder, (*named, "events", "history", "seconds"))):
            return
        tensors, record = checkpoint
        self.spec.refuse_other(record, folder)
        now, before = self.header["provenance"], record["provenance"]
        earlier = before.pop("resumed_from", [])
        if before != now:
            warnings.warn(
                f"The run in {folder} began with other code or hardware. Both are recorded.", stacklevel=7
            )
            earlier.append(before)
        if earlier:
            now["resumed_from"] = earlier
        checkpoints.restore(self.loop, tensors)
        self.loop.trainer.events[:], self.loop.history.rows = record["events"], record["history"]
        self.loop.started -= record["seconds"]

    def finish(self) -> Run:
        loop, trainer, folder, config = self.loop, self.loop.trainer, self.folder, self.header["config"]
        if loop.progress()["seconds"] > LONG_RUN_SECONDS:  # its evaluation may be long too
            loop.save(loop)
        if own_code(config["method"], config["network"]) != self.header["own_code"]:
            warnings.warn(
                "Training changed a value that your own code refers to, such as a list that it logs to. "
                "The next run will count as other code. Keep state in the part's buffers.",
                stacklevel=5,
            )
        measures, labels = loop.finish(), trainer.data.labels
        flagging = (part for part in trainer.parts if isinstance(part, Flagging))
        flags = {name: column for part in flagging for name, column in part.flags(labels).items()}
        if flags:
            measures["flagged_share"] = len(flags["row"]) / len(labels)
        result = store.as_json({"format": store.FORMAT, **measures, **self.header, **loop.progress()})
        weights = trainer.network.state_dict()
        if folder:
            store.write_tensors(folder / store.MODEL, weights, self.header)
            if flags:
                store.write_tensors(folder / store.FLAGS, flags, {})
            store.write_record(folder / store.RESULT, result)  # last: it marks the run as finished
            for name in (store.CHECKPOINT, store.PREVIOUS):
                (folder / name).unlink(missing_ok=True)
        return assemble(result, weights, flags)
