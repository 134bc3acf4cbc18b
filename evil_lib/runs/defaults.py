"""What an option is when the user does not set it: by the data, by the network, and by the trial."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from itertools import product
from typing import Any

import torch

from data_prep.benchmark import Benchmark
from data_prep.support.options import Options
from evil_lib.methods import PARTS, parse_method
from evil_lib.methods.sparsity.evil import EVIL
from evil_lib.networks.backbones import is_resnet18_a1
from evil_lib.networks.catalogue import is_timm
from evil_lib.randomness import stream
from evil_lib.runs.config import Config, option_classes
from evil_lib.runs.provenance import file_hash
from evil_lib.training.options import RunOptions

# `RunOptions` has the defaults for digits.
FOR_DATA: dict[str, dict[str, Any]] = {
    "digits": {},
    "objects": {"batch_size": 32},
    "photos": {"network": "resnet18", "batch_size": 16, "steps": 300, "probe_samples": 96},
}
FOR_PRETRAINED = {"lr": 0.0001, "freeze_bn": True}
FOR_RESNET18_A1 = {"lr": 0.001}  # tuned; these weights are large, and adapt slowly
PAPERS_PERIOD = 300  # steps between EVIL's swaps
# For `rebalance` with a probe; docs/rebalance.md has the runs behind them.
FOR_PROBE: dict[str, Any] = {"evenness": 0.8, "repeats": 50.0, "margin": 8.0, "usual_accuracy": 0.85}
FOR_PROBE |= {"contrast_weight": 0.0, "doubt": False}
FULL_BATCHES = 8  # more domains than this share the images that so many would have
LR_SPAN = 5  # a search tries learning rates from the default over this to the default times this


def suited(data: Benchmark, method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that the parts have for this data, and batches that do not grow with many domains.

    Runs that were stored before these existed, and the shipped studies, do without them.
    """
    parts = [PARTS[name] for name in parse_method(method)]
    usual = Config.resolve(method, with_defaults(data.kind, method, options))
    cases = [data.kind, data.name, *(["pretrained"] if usual.run.pretrained else [])]
    found: dict[str, Any] = {}
    for case, part in product(cases, parts):
        found |= part.defaults_on.get(case, {})
    if (domains := usual.domain_count(len(data.train.domains.unique()))) > FULL_BATCHES:
        for name in usual.flat().keys() & {"batch_size", "score_samples"}:
            found[name] = max(2, usual.flat()[name] * FULL_BATCHES // domains)
    return found


def configure(
    kind: str, method: str, options: Mapping[str, Any], suited: Mapping[str, Any] = {}
) -> tuple[Config, list[str]]:
    """The config for a kind of data, and the options that a search is free to vary."""
    usual = with_defaults(kind, method, {**suited, **options})
    run = RunOptions.pick(usual)
    drawn = draws(run, option_classes(method))
    if run.trial:
        free = {name: value for name, value in drawn.items() if name not in options}
        return Config.resolve(method, usual | free), list(free)
    # In trial 0, those are the ones at their defaults, whether set or not.
    unsearched = {name: options[name] for name in options if name not in drawn}
    unset = with_defaults(kind, method, {**suited, **unsearched})
    config, defaults = Config.resolve(method, usual), Config.resolve(method, unset).flat()
    return config, [name for name in drawn if config.flat()[name] == defaults[name]]


def with_defaults(kind: str, method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    chosen = FOR_DATA[kind] | dict(options)
    chosen.setdefault("pretrained", is_timm(str(chosen.get("network", RunOptions.network)).lower()))
    run = RunOptions.pick(chosen)
    if "rebalance" in parse_method(method):
        chosen.setdefault("scout", "probe" if run.pretrained and kind != "digits" else "small")
        chosen = (FOR_PROBE if str(chosen["scout"]).lower() == "probe" else {}) | chosen
    if not run.pretrained:
        return chosen
    if run.zero_shot:
        chosen["steps"] = options.get("steps", 1)  # the fewest that a run has; it moves nothing
    if issubclass(PARTS[parse_method(method)[0]], EVIL) and "swap_every" not in chosen:
        # Each swap throws out settled weights, and a pretrained network is slow to make up for them.
        chosen.setdefault("swap_period", min(PAPERS_PERIOD, max(1, run.steps // 2)))
    a1 = is_resnet18_a1(run.network, run.weights, run.weights and file_hash(run.weights))
    return FOR_PRETRAINED | (FOR_RESNET18_A1 if a1 else {}) | chosen


def draws(run: RunOptions, classes: Iterable[type[Options]]) -> dict[str, float]:
    """The values of `run.trial`, log-uniform and to three digits. Trial 0 does not use them.

    A draw depends on the trial and the option's name alone, so every method tries the same learning rates,
    and IRM the same weights alone as under a mask.
    """
    spans = {"lr": (run.lr / LR_SPAN, run.lr * LR_SPAN)} | {
        entry.name: entry.metadata["search"]
        for options in classes
        for entry in fields(options)
        if "search" in entry.metadata
    }
    places = {name: float(torch.rand((), generator=stream("trial", run.trial, name))) for name in spans}
    return {name: float(f"{low * (high / low) ** places[name]:.3g}") for name, (low, high) in spans.items()}
