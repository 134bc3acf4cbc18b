"""A method's options: checked, filled in, and made into a network and parts."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from data_prep.catalogue import OPTIONS, Source, find
from data_prep.photos.listing import PhotoOptions
from data_prep.support.errors import InputError, unknown
from data_prep.support.options import Options
from evil_lib.methods import PARTS, method_name, parse_method
from evil_lib.networks.catalogue import build_network
from evil_lib.networks.network import Network
from evil_lib.networks.zero_shot import write_text_head
from evil_lib.randomness import seeded
from evil_lib.runs.store import as_json
from evil_lib.training.options import MachineOptions, RunOptions
from evil_lib.training.parts import Part


def option_classes(method: str) -> list[type[Options]]:
    return [RunOptions, MachineOptions, *(PARTS[name].options_class for name in parse_method(method))]


def declared_defaults(dataset: str, classes: Iterable[type[Options]]) -> dict[str, Any]:
    """Of the dataset's options and those of `classes`, as a record that leaves one out had it."""
    every = [OPTIONS.get(dataset, PhotoOptions), *classes]
    declared = {entry.name: entry.default for each in every for entry in fields(each)}
    return as_json(declared if dataset in OPTIONS else declared | {"preparation": 1})


def option_names(method: str) -> list[str]:
    # Two parts may inherit one option, as those with a bias model do.
    declared = {entry: entry.name for options in option_classes(method) for entry in fields(options)}
    names = list(declared.values())
    if shared := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two parts of {method} have an option called {shared[0]}. Rename your own.")
    return names


def check_option_names(method: str, given: Iterable[str], dataset: Source | None = None) -> None:
    """Refuse what is not an option of the method or, if one is named, of the dataset."""
    known = option_names(method) + (find(dataset).options.names() if dataset else [])
    for name in (name for name in given if name not in known):
        if parts := [part for part in PARTS if name in PARTS[part].options_class.names()]:
            raise InputError(
                f"{name} is not an option of {method_name(method)}. It belongs to: {', '.join(parts)}."
            )
        if datasets := [other for other in OPTIONS if name in OPTIONS[other].names()]:
            raise InputError(
                f"{name} is not an option of {dataset}. It belongs to: {', '.join(datasets)}."
                if dataset
                else f"{name} is an option of the data: give it to data_prep.load."
            )
        raise unknown("option", name, known)


def check_option_values(method: str, options: Mapping[str, Any]) -> MachineOptions:
    """As far as they can be without the data, whose default network decides if there can be weights."""
    untrained = {"pretrained": False, "weights": None, "freeze_bn": False, "zero_shot": None}
    Config.resolve(method, {**options, **untrained})
    return MachineOptions.pick(options)


@dataclass(frozen=True)
class Config:
    """A method with every option resolved: all that decides a run's result, but for the data."""

    method: str
    run: RunOptions
    parts: Mapping[str, Options]

    @staticmethod
    def resolve(method: str, options: Mapping[str, Any]) -> "Config":
        parts = {name: PARTS[name].options_class.pick(options) for name in parse_method(method)}
        run = RunOptions.pick(options)
        if run.zero_shot and list(parts) != ["erm"]:
            raise InputError(f"zero_shot trains nothing, so its method is erm, not {method_name(method)}.")
        return Config(method_name(method), run, parts)

    @staticmethod
    def of(stored: Mapping[str, Any]) -> "Config":
        """From a record's `config`. An option that is newer than the record had its default there."""
        return Config.resolve(stored["method"], stored)

    def flat(self) -> dict[str, Any]:
        values = {"method": self.method, **asdict(self.run)}
        for options in self.parts.values():
            values |= asdict(options)
        return values

    def domain_count(self, in_data: int) -> int:
        return next(filter(None, (PARTS[name].makes_domains for name in self.parts)), in_data)

    def check_fits(self, sizes: Mapping[str, int]) -> None:
        """`sizes` are the training domains'."""
        domain_count = len(sizes)
        if made := self.domain_count(0):
            sizes = {"an inferred domain": sum(sizes.values()) // made}
        smallest = min(sizes, key=sizes.__getitem__)
        for name, options in self.parts.items():
            part = PARTS[name]
            if self.domain_count(domain_count) < part.least_domains and not part.uses_groups(options):
                raise InputError(
                    f"{name} compares domains and needs at least {part.least_domains} training domains, "
                    f"but the data has {domain_count} besides the test domain. Add one, as a folder or as in "
                    f"bias=0.8,0.6,0.0; or have two found, with {self.method}+inferred-domains; "
                    "or use rebalance or sfp. For ImageNet, set domain_file or train_domains."
                )
            if self.run.batch_size < part.least_batch_size:
                raise InputError(f"{name} needs a batch_size of at least {part.least_batch_size}.")
            if sizes[smallest] < (least := part.least_samples(options, self.run.steps)):
                raise InputError(
                    f"{name} needs at least {least} training samples in each domain to score weights, but "
                    f"{smallest} has {sizes[smallest]}. Add images, or leave that domain out."
                )

    def build(self, data: Mapping[str, Any], blank: bool = False) -> tuple[Network, list[Part]]:
        """The untrained network and the parts. One seed gives every method the same starting weights.

        `data` is as a record describes it. A `blank` network is for stored weights, and fetches none.
        """
        run, domain_count = self.run, self.domain_count(len(data["training_domains"]))
        with seeded(run.seed, "initial weights"):
            start = (False, None) if blank else (run.pretrained, run.weights)
            network = build_network(run.network, run.width, data["image_shape"], len(data["classes"]), *start)
            if run.zero_shot and not blank:
                write_text_head(network.head, data["classes"], run.zero_shot, run.weights)
            if run.freeze_bn:
                network.freeze_statistics()
            parts = [PARTS[name](options, run, domain_count) for name, options in self.parts.items()]
            for part in parts:
                part.prepare(network)
        return network, parts
