"""From data and a method's name to a finished run: reused, resumed or trained."""

import hashlib
import json
import os
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from data_prep.benchmark import Benchmark
from data_prep.catalogue import OPTIONS
from data_prep.errors import InputError
from data_prep.files import cache_folder, user_path
from data_prep.photos.survey import PhotoOptions
from data_prep.progress import track
from evil_lib.analysis.probes import Observer
from evil_lib.config import Config, check_option_names, option_classes
from evil_lib.experiments import store
from evil_lib.experiments.interruption import deferred_signals
from evil_lib.experiments.provenance import provenance
from evil_lib.experiments.run import Run, assemble, open_run, read_result
from evil_lib.extending.register import own_code
from evil_lib.networks.gates import channel_density
from evil_lib.training import checkpoints
from evil_lib.training.batches import TrainingSet
from evil_lib.training.defaults import configure
from evil_lib.training.evaluation import accuracy, evaluate
from evil_lib.training.loop import Trainer
from evil_lib.training.memory import keep_freed_memory
from evil_lib.training.options import MachineOptions
from evil_lib.training.selection import Selector, oracle_split

LONG_RUN_SECONDS = 10
NAMING_THE_DATA = ("fingerprint", "classes", "training_domains")


def train(
    data: Benchmark,
    method: str = "erm",
    *,
    out: str | os.PathLike[str] | None = None,
    cache: bool = True,
    **options: Any,
) -> Run:
    """Train `method` on `data`, and evaluate the network of the last step, or the one that `selection` picks.

    The run is kept in the folder `out` or, without one, in the cache under a key made of its options, its
    data and the library's source. A finished run is returned at once and an interrupted one resumes.
    With `cache=False` and no `out`, nothing is read or stored. `evil methods` lists the options.

    >>> import data_prep
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = train(data, "evil+rex", steps=20, width=4, sparsity=0.75)
    >>> run.result["density"]
    0.25
    """
    job = Job(data, method, options)
    if out is not None:
        return job.run_in(user_path(out), wait=False)
    return job.run_in_cache() if cache else job.execute(None)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Job:
    """One run, checked and ready to start."""

    def __init__(self, data: Benchmark, method: str, options: Mapping[str, Any]) -> None:
        if not isinstance(data, Benchmark):
            raise InputError(
                f"Expected what data_prep.load(name_or_path) returns, but got {type(data).__name__}."
            )
        check_option_names(method, options)
        self.data, self.machine = data, MachineOptions.pick(options)
        self.config, searched = configure(data.kind, method, options)
        training_domains = [data.domains[index] for index in data.train.domains.unique().tolist()]
        self.config.check_fits(len(training_domains))
        self.observer = Observer(data, self.config)
        self.header = store.as_json(
            {
                "config": {"dataset": data.name, **data.options, **self.config.flat()},
                "searched": searched,
                "own_code": own_code(method, self.config.run.network),
                "data": {
                    "options": list(data.options),
                    "source": data.source,
                    "recipe": data.recipe,
                    "classes": data.classes,
                    "training_domains": training_domains,
                    "image_shape": data.train.images.shape[1:],
                    "fingerprint": data.fingerprint(),
                    **data.findings.record(),
                },
                "provenance": provenance(self.machine.torch_device(), self.config.run.weights)
                | {name: True for name in ("compile", "fused") if getattr(self.machine, name)},
            }
        )

    def name(self) -> str:
        """For a folder among other runs'. It leaves defaults out, so an option added later repeats no run."""
        classes = [OPTIONS.get(self.data.name, PhotoOptions), *option_classes(self.config.method)]
        usual = store.as_json({entry.name: entry.default for each in classes for entry in fields(each)})
        config = {key: value for key, value in self.header["config"].items() if usual.get(key, ...) != value}
        data = [self.header["data"][key] for key in NAMING_THE_DATA]
        identity = [config, self.header["own_code"], data, self.header["provenance"].get("weights")]
        return f"{self.config.method}-seed{self.config.run.seed}-{_digest(identity)[:10]}"

    def rehearse(self) -> None:
        """Raises what building the network and the parts would."""
        shape, domains = list(self.data.train.images.shape[1:]), len(self.header["data"]["training_domains"])
        self.config.build(shape, len(self.data.classes), domains, blank=True)

    def run_in_cache(self) -> Run:
        folder = cache_folder() / "runs" / _digest(self.header)[:24]
        try:
            return self.run_in(folder, wait=True)
        except store.DamagedFileError as error:  # nothing in the cache is the only copy
            warnings.warn(f"Training a cached run again, because {error}", stacklevel=3)
        with store.locked(folder, wait=True):
            with suppress(store.DamagedFileError):  # another process may have got there first
                return self.open_finished(folder)
            for path in folder.iterdir():
                if path.name != store.LOCK:
                    with suppress(OSError):
                        path.unlink()
            return self.execute(folder)

    def run_in(self, folder: Path, wait: bool) -> Run:
        # A finished run needs no lock, so it also opens from a read-only folder.
        if not (folder / store.RESULT).exists():
            with store.locked(folder, wait):
                if not (folder / store.RESULT).exists():
                    return self.execute(folder)
        return self.open_finished(folder)

    def open_finished(self, folder: Path) -> Run:
        self.refuse_other(result := read_result(folder), folder)
        run = open_run(folder, result)
        if run.result["provenance"]["source"] != self.header["provenance"]["source"]:
            warnings.warn(
                f"Other code trained the run in {folder}. Use a new folder to train it again.", stacklevel=4
            )
        return run

    def refuse_other(self, stored: Mapping[str, Any], folder: Path) -> None:
        theirs, ours = stored["config"], self.header["config"]
        # An option that is newer than the stored run had its default there.
        theirs = store.as_json(Config.resolve(theirs["method"], theirs).flat()) | theirs
        changes = [
            f"{key} is {theirs[key]!r} there, not {ours[key]!r}"
            for key in ours
            if theirs.get(key, ours[key]) != ours[key]
        ]
        if not changes and any(stored["data"][key] != self.header["data"][key] for key in NAMING_THE_DATA):
            changes = ["its data was different"]
        if not changes and stored["provenance"].get("weights") != self.header["provenance"].get("weights"):
            changes = ["its file of pretrained weights was different"]
        if stored.get("own_code") != self.header["own_code"] and not changes:
            changes = [f"the code of {' or '.join(self.header['own_code'])} has been edited since"]
        if changes:
            raise InputError(f"{folder} holds another run: {'; '.join(changes)}. Choose another folder.")

    def execute(self, folder: Path | None) -> Run:
        keep_freed_memory()
        trainer = self.new_trainer()
        selector = Selector(self.data, trainer)
        history, seconds = self.resume(trainer, selector, folder) if folder else ([], 0.0)
        started, steps = time.perf_counter() - seconds, self.config.run.steps

        def record() -> dict[str, Any]:
            elapsed = time.perf_counter() - started
            return {**self.header, "seconds": elapsed, "events": trainer.events, "history": history}

        def save() -> None:
            if folder:
                trainer.check_finite()
                store.write_checkpoint(folder, checkpoints.capture(trainer, selector), record())

        with deferred_signals(save) as between_steps:
            for _ in track(f"{self.config.method}, seed {trainer.seed}", trainer.step, steps):
                trainer.advance()
                if logged := self.observer.due(trainer):
                    trainer.check_finite()
                    history.append(self.observer.row(trainer))
                selector.look(trainer, history[-1]["validation_accuracy"] if logged else None)
                if trainer.step % self.machine.checkpoint_every == 0 and trainer.step < steps:
                    save()
                between_steps()
        if time.perf_counter() - started > LONG_RUN_SECONDS:  # its evaluation may be long too
            save()

        if own_code(self.config.method, self.config.run.network) != self.header["own_code"]:
            warnings.warn(
                "Training changed a value that your own code refers to, such as a list that it logs to. "
                "The next run will count as other code. Keep state in the part's buffers.",
                stacklevel=4,
            )
        selector.apply(trainer)
        labels = trainer.data.labels
        flags = {name: column for part in trainer.parts for name, column in part.flags(labels).items()}
        measures = self.measure(trainer, selector)
        if flags:
            measures["flagged_share"] = len(flags["row"]) / len(labels)
        result = store.as_json({"format": store.FORMAT, **measures, **record()})
        weights = trainer.network.state_dict()
        if folder:
            store.write_tensors(folder / store.MODEL, weights, self.header)
            if flags:
                store.write_tensors(folder / store.FLAGS, flags, {})
            store.write_record(folder / store.RESULT, result)  # last: it marks the run as finished
            for name in (store.CHECKPOINT, store.PREVIOUS):
                (folder / name).unlink(missing_ok=True)
        return assemble(result, weights, flags)

    def new_trainer(self) -> Trainer:
        split, options = self.data.train, self.config.run
        samples = TrainingSet(
            split.images,
            split.labels,
            split.domains,
            options.seed,
            self.machine.torch_device(),
            self.data.augment,
        )
        network, parts = self.config.build(
            list(split.images.shape[1:]), len(self.data.classes), samples.domain_count
        )
        return Trainer(network, parts, samples, options, self.data.validation, self.machine)

    def resume(
        self, trainer: Trainer, selector: Selector, folder: Path
    ) -> tuple[list[dict[str, float]], float]:
        """Put the trainer where the checkpoint is, and return the history and the time spent so far."""
        if (folder / store.MODEL).exists():  # stopped just before its result, or somebody else's file
            self.refuse_other(
                store.read_tensors(folder / store.MODEL, ("config", "data", "provenance"))[1], folder
            )
        needed = ("config", "data", "provenance", "events", "history", "seconds")
        if not (checkpoint := store.read_checkpoint(folder, needed)):
            return [], 0.0
        tensors, record = checkpoint
        self.refuse_other(record, folder)
        now, before = self.header["provenance"], record["provenance"]
        earlier = before.pop("resumed_from", [])
        if before != now:
            warnings.warn(
                f"The run in {folder} began with other code or hardware. Both are recorded.", stacklevel=5
            )
            earlier.append(before)
        if earlier:
            now["resumed_from"] = earlier
        checkpoints.restore(trainer, selector, tensors)
        trainer.events = record["events"]
        return record["history"], record["seconds"]

    def measure(self, trainer: Trainer, selector: Selector) -> dict[str, Any]:
        network = trainer.network
        measures = {
            **evaluate(network, self.data),
            "density": network.featurizer.density(),
            "channel_density": channel_density(network),
            "selection": selector.label,
            "selected_step": selector.step,
        }
        if self.config.run.selection == "oracle":
            measures["oracle_accuracy"] = accuracy(network, oracle_split(self.data), self.data.scoring)
        return measures
