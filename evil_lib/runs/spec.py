"""What to run: checked, with every default filled in, and with a name."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_prep.benchmark import EARLIER_DEFAULTS, Benchmark
from data_prep.photos.listing import OWN_SOURCES
from data_prep.support.errors import InputError
from evil_lib.methods.register import own_code, own_files
from evil_lib.networks.network import Network
from evil_lib.runs.config import Config, check_option_names, declared_defaults, option_classes
from evil_lib.runs.defaults import configure, suited
from evil_lib.runs.provenance import file_hash, provenance
from evil_lib.runs.store import Record, as_json, headers
from evil_lib.training import shortage
from evil_lib.training.batches import TrainingSet
from evil_lib.training.evaluation import groups_of
from evil_lib.training.history import check_probes
from evil_lib.training.options import MachineOptions
from evil_lib.training.parts import Part
from evil_lib.training.trainer import Trainer

NAMING_THE_DATA = ("fingerprint", "classes", "training_domains")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class RunSpec:
    """One run. It holds no data, so it can be sent to another process."""

    dataset: str  # with `data_options`, what `data_prep.load` is given there
    method: str
    options: dict[str, Any]  # as they were given
    data_options: dict[str, Any] = field(default_factory=dict)
    header: Record = field(default_factory=dict)  # all of the run's record that is known before it trains
    former: dict[str, Any] = field(default_factory=dict)  # the config's values that differ without `suited`

    @property
    def config(self) -> Config:
        return Config.of(self.header["config"])

    @property
    def name(self) -> str:
        """For a folder among other runs'. It leaves defaults out, so an option added later repeats no run."""
        header, config = self.header, self.header["config"]
        usual = declared_defaults(config["dataset"], option_classes(config["method"])) | EARLIER_DEFAULTS
        chosen = {key: value for key, value in config.items() if usual.get(key, ...) != value}
        data = [header["data"][key] for key in NAMING_THE_DATA]
        identity = [chosen, header["own_code"], data, header["provenance"].get("weights")]
        return f"{config['method']}-seed{config['seed']}-{digest(identity)[:10]}"

    def dry_run(self) -> None:
        """Raises what building the network and the parts would."""
        self._build(blank=True)

    def fetch_weights(self) -> None:
        """Download any pretrained weights now, so that a job without a network finds them in the cache."""
        if self.config.run.pretrained:
            self._build()

    def _build(self, blank: bool = False) -> tuple[Network, list[Part]]:
        with shortage.explained(self.header["config"]):
            shortage.check_weights(self.config.run, self.header["data"]["image_shape"])
            return self.config.build(self.header["data"], blank)

    def new_trainer(self, data: Benchmark) -> Trainer:
        config, split, machine = self.config, data.train, MachineOptions.pick(self.options)
        samples = TrainingSet(
            split.images, split.labels, split.domains, config.run.seed, machine.torch_device(), data.augment
        )
        network, parts = self._build()
        for part in parts:
            if part.uses_groups(part.options):
                part.take_groups(groups_of(split), data.validation)
        if samples.device.type == "cpu":
            with shortage.explained(self.header["config"]):
                shortage.check_step(network, config.run.batch_size * parts[0].domain_count)
        return Trainer(network, parts, samples, config.run, data.validation, machine)

    def refuse_other(self, stored: Mapping[str, Any], folder: Path) -> None:
        header, ours = self.header, self.header["config"]
        theirs = EARLIER_DEFAULTS | as_json(Config.of(stored["config"]).flat()) | stored["config"]
        if header["data"]["source"] in OWN_SOURCES:  # a user's files are known by content, not by name
            theirs["dataset"] = ours["dataset"]
        changes = [
            f"{key} is {theirs[key]!r} there, not {ours[key]!r}"
            for key in ours
            if theirs.get(key, ours[key]) != ours[key]
        ]
        if not changes and any(stored["data"][key] != header["data"][key] for key in NAMING_THE_DATA):
            changes = ["its data was different"]
        if not changes and stored["provenance"].get("weights") != header["provenance"].get("weights"):
            changes = ["its file of pretrained weights was different"]
        if not changes and stored.get("own_code") != header["own_code"]:
            changes = [f"the code of {' or '.join(header['own_code'])} has been edited since"]
        if changes:
            raise InputError(f"{folder} holds another run: {'; '.join(changes)}. Choose another folder.")


def as_begun(data: Benchmark, folder: Path, alone: bool = False) -> Benchmark:
    """`data` as the runs under `folder` began with it. With `alone`, the folder is that of one run."""
    if not isinstance(data, Benchmark) or not EARLIER_DEFAULTS.keys() & data.options.keys():
        return data
    if not (records := [record for record in headers(folder, alone) if data.earlier_options(record)]):
        return data
    try:
        earlier = data.as_in(records[0])
    except InputError:  # as from an iterator that is used up; `refuse_other` then names the option
        return data
    known = [(record["config"]["dataset"], record["data"]["classes"]) for record in records]
    fingerprints = {record["data"]["fingerprint"] for record in records}
    if (earlier.name, list(earlier.classes)) not in known and earlier.fingerprint() not in fingerprints:
        return data
    kept = ", ".join(f"{name}={value}" for name, value in data.earlier_options(records[0]).items())
    warnings.warn(
        f"The runs in {folder} began with {kept}, and go on so. For today's defaults, choose a new folder.",
        stacklevel=3,
    )
    return earlier


def resolve(data: Benchmark, method: str, options: Mapping[str, Any]) -> RunSpec:
    if not isinstance(data, Benchmark):
        raise InputError(
            f"Expected what data_prep.load(name_or_path) returns, but got {type(data).__name__}."
        )
    check_option_names(method, options)
    machine = MachineOptions.pick(options)
    config, searched = configure(data.kind, method, options, suited(data, method, options))
    former = dict(configure(data.kind, method, options)[0].flat().items() - config.flat().items())
    indices, sizes = data.train.domains.unique(return_counts=True)
    training_domains = [data.domains[index] for index in indices.tolist()]
    config.check_fits(dict(zip(training_domains, sizes.tolist(), strict=True)))
    check_probes(config.run.probes, data)
    files = own_files(config.flat())
    header = {
        "config": {"dataset": data.name, **data.options, **config.flat()},
        "searched": searched,
        "own_code": own_code(method, config.run.network),
        "data": {
            "options": list(data.options),
            "source": data.source,
            "recipe": data.recipe,
            "classes": data.classes,
            "training_domains": training_domains,
            "image_shape": data.train.images.shape[1:],
            "fingerprint": data.fingerprint(),
            "reading": data.reading._asdict(),
            **data.findings.record(),
        },
        "provenance": provenance(machine.torch_device(), config.run.weights, config.run.precision)
        | {name: True for name in ("compile", "fused", "graph") if getattr(machine, name)}
        | {"defaults": 2}  # they include `suited`
        | ({} if files is None else {"files": {name: file_hash(name) for name in files}}),
    }
    return RunSpec(data.name, method, dict(options), dict(data.options), as_json(header), former)
