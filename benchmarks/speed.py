"""The ratios behind docs/performance.md. Run it with nothing else on the machine.

    python benchmarks/speed.py                                # everything, on CUDA if there is one
    python benchmarks/speed.py step job --domainbed CHECKOUT  # against DomainBed's own ERM
    python benchmarks/speed.py step --set graph=true --record benchmarks/records

The two sides of a ratio take turns, and each line has the median and the range over the turns. The baseline
has a process of its own, so that it does not share our allocator's settings.
"""

import argparse
import multiprocessing
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from baseline import Baseline
from timing import GPU, HARDWARE, Row, seconds, write_record

import data_prep
import evil_lib
from data_prep.benchmark import Benchmark, Split
from evil_lib.devices import keep_freed_memory
from evil_lib.runs.spec import resolve
from evil_lib.sweeps.compare import run_all
from evil_lib.training.loop import Trainer

PROTOCOL: dict[str, Any] = {"network": "domainbed-cnn", "lr": 0.001, "schedule": "constant", "steps": 5000}
RESNET = {"network": "resnet50", "pretrained": False, "lr": 5e-5, "steps": 5000, "freeze_bn": False}
PAIRS = {"evil": "erm", "sfp": "gated", "sam": "erm", "rebalance": "erm"}
RESNET_BATCH = 32 if GPU else 4
# DomainBed's job has 70,000 digits, and evaluates 50 times, 100 steps apart. A CPU takes a hundredth of the
# digits and of the steps, which keeps the proportion of training to evaluation.
SHRINK, CHECKPOINTS = 1 if GPU else 100, 50
PERIOD = 100 // SHRINK


@cache
def dataset(name: str) -> Benchmark:
    if name == "colored-mnist":
        data = data_prep.load(name, digits="sample")  # repeated as needed, so nothing is downloaded
        count = sum(map(len, (data.splits | dict(data.further)).values()))

        def thinned(splits: Any) -> dict[str, Any]:
            places = {
                key: torch.arange(len(split) * 70_000 // SHRINK // count) for key, split in splits.items()
            }
            return {key: splits[key][at * len(splits[key]) // len(at)] for key, at in places.items()}

        return replace(data, **thinned(data.splits), further=thinned(data.further))
    if name != "photos":
        return data_prep.load(name, digits="sample")
    places = torch.arange(6 * RESNET_BATCH)  # noise takes as long as pictures do
    images = torch.randint(256, (len(places), 3, 224, 224), dtype=torch.uint8)
    split = Split(images, places % 7, places % 3, places % 3, places)
    return replace(dataset("rotated-mnist"), train=split, validation=split, test=split)


def trainer_for(name: str, method: str, options: dict[str, Any], steps_taken: int = 3) -> Trainer:
    trainer = resolve(dataset(name), method, options).new_trainer(dataset(name))
    for _ in range(steps_taken):
        trainer.advance()
    return trainer


@cache
def baseline_for(name: str, checkout: str | None) -> Baseline:
    options = RESNET | {"batch_size": RESNET_BATCH} if name == "photos" else PROTOCOL
    return Baseline(dataset(name), trainer_for(name, "erm", options, steps_taken=0), checkout)


def baseline_step(name: str, checkout: str | None, times: int) -> float:
    return seconds(baseline_for(name, checkout).advance, times)


def baseline_job(checkout: str | None) -> tuple[float, Any]:
    baseline_for.cache_clear()
    baseline, outcome = baseline_for("colored-mnist", checkout), []
    return seconds(lambda: outcome.append(baseline.job(PERIOD * CHECKPOINTS, PERIOD))), outcome[0]


def graph(arguments: argparse.Namespace, _: Any) -> Iterator[Row]:
    """Whole runs, which should end alike. On a GPU, rounding differs from run to run."""
    train = partial(evil_lib.train, dataset("full-colored-mnist"), cache=False, fused=True)
    for method in ("evil", "sfp"):
        train(method, steps=20)  # loads the kernels
        turns = [
            [train(method, **arguments.options | {"graph": each}).result for each in (False, True)]
            for _turn in range(arguments.jobs)
        ]
        ends = [
            f"{name} {turns[-1][0][key]:.1%} and {turns[-1][1][key]:.1%}"
            for name, key in (("test", "test_accuracy"), ("density", "density"))
        ]
        ratios = [eager["seconds"] / replayed["seconds"] for eager, replayed in turns]
        yield Row(f"`{method}`'s run: without the graph over with it", ratios, "; ".join(ends))


def seeds(arguments: argparse.Namespace, _: Any) -> Iterator[Row]:
    def train(count: int) -> None:
        with tempfile.TemporaryDirectory() as out:
            list(run_all(dataset("full-colored-mnist"), ["erm"], count, out=out, **arguments.options))

    ratios = [seconds(partial(train, 8)) / seconds(partial(train, 1)) for _turn in range(arguments.jobs)]
    yield Row("Eight seeds of `small-cnn` over one", ratios, "Stored and evaluated too")


def step(arguments: argparse.Namespace, other: Any) -> Iterator[Row]:
    cases = {"MNIST": ("colored-mnist", PROTOCOL, arguments.domainbed, 100 if GPU else 3)}
    cases["ResNet-50"] = ("photos", RESNET | {"batch_size": RESNET_BATCH}, None, 10 if GPU else 1)
    if GPU:
        half = cases["ResNet-50"][1] | {"precision": "bf16"}
        cases["ResNet-50 in bf16"] = ("photos", half, None, 10)
        cases["Compiled ResNet-50 in bf16"] = ("photos", half | {"compile": True}, None, 10)
    for label, (name, options, checkout, times) in cases.items():
        ours = trainer_for(name, "erm", options | arguments.options)
        other.apply(baseline_step, (name, checkout, 2))
        turns = [
            (other.apply(baseline_step, (name, checkout, times)), seconds(ours.advance, times))
            for _ in range(5)
        ]
        mine = statistics.median(turn[1] for turn in turns)
        images = ours.data.batch(0, ours.options.batch_size).images
        square = torch.rand(2048, 2048, device=ours.device)
        rate = 2 * 2048**3 / min(seconds(partial(torch.mm, square, square)) for _ in range(5))
        floor = 3 * len(images) * evil_lib.analysis.count_flops(ours.network, images[:1])["dense"] / rate
        yield Row(
            f"{label} step: baseline's time over ours",
            [a / b for a, b in turns],
            f"{1000 * mine:.4g} ms; floor {1000 * floor:.4g} ms",
        )


def job(arguments: argparse.Namespace, other: Any) -> Iterator[Row]:
    options: dict[str, Any] = PROTOCOL | {
        "steps": PERIOD * CHECKPOINTS,
        "select_every": PERIOD,
        "log_every": PERIOD,
    }
    train = partial(evil_lib.train, dataset("colored-mnist"), selection="validation", cache=False, **options)
    ratios, runs = [], []
    for _ in range(arguments.jobs):
        theirs, (selected, accuracy) = other.apply(baseline_job, (arguments.domainbed,))
        ratios.append(theirs / seconds(lambda: runs.append(train(**arguments.options))))
    result = runs[-1].result
    tests = f"{accuracy:.1%} and {result['test_accuracy']:.1%}"
    chosen = f"steps {selected} and {result['selected_step']}; test {tests}"
    yield Row("Whole job: baseline's time over ours", ratios, f"They select {chosen}")


def methods(arguments: argparse.Namespace, _: Any) -> Iterator[Row]:
    """Whole runs of the default network, in turns, with every swap, pruning and bias model counted."""
    data = data_prep.load("full-colored-mnist", digits=arguments.digits, paint="digit", bias=(0.99, 0.99, 0))
    pairs = {name: PAIRS[name] for name in arguments.methods}
    ratios: dict[str, list[float]] = {name: [] for name in pairs}
    for _turn in range(arguments.jobs):
        trainers = {
            name: resolve(data, name, arguments.options).new_trainer(data)
            for name in {*pairs, *pairs.values()}
        }
        spent = dict.fromkeys(trainers, 0.0)
        for _block in range(next(iter(trainers.values())).options.steps // 10):
            for name, trainer in trainers.items():
                spent[name] += seconds(trainer.advance, 10)
        for name, base in pairs.items():
            ratios[name].append(spent[name] / spent[base])
    for name, base in pairs.items():
        yield Row(
            f"`{name}`'s mean step over `{base}`'s",
            ratios[name],
            f"{1000 * spent[base] * 10 / trainers[base].step:.1f} ms a step for `{base}`",
        )


def swap(arguments: argparse.Namespace, _: Any) -> Iterator[Row]:
    options = RESNET | {"batch_size": RESNET_BATCH, "score_samples": RESNET_BATCH, "warmup": 0}
    trainer = trainer_for("photos", "evil", options | arguments.options, steps_taken=2)
    part: Any = trainer.parts[0]
    ratios = [seconds(lambda: part.explore(trainer)) / seconds(trainer.advance) for _ in range(3)]
    yield Row("ResNet-50 mask update, in training steps", ratios, f"{RESNET_BATCH} images a domain in both")


def sparsity(arguments: argparse.Namespace, _: Any) -> Iterator[Row]:
    """Prediction, by the pruned network and by the same one before its pruning."""
    cases = [
        ("sfp", "small-cnn", 256),
        ("sfp", "sfp-vgg", 64),
        ("sfp", "resnet18", 64),
        ("evil", "resnet18", 64),
    ]
    full = dataset("full-colored-mnist")
    data = replace(full, train=full.train.sample(32))
    for method, network, count in cases:
        options = {"network": network, "pretrained": False, "steps": 5, "batch_size": 4, "lr": 1e-5}
        trainer = resolve(data, method, options).new_trainer(data)
        dense = evil_lib.sparsity.export(trainer.network)
        for _step in range(3):
            trainer.advance()
        small, masked = evil_lib.sparsity.export(trainer.network), trainer.network.eval()
        side = 112 if network == "resnet18" else 28
        images = torch.rand(count, 3, side, side, device=trainer.device)
        flops = partial(evil_lib.analysis.count_flops, inputs=images[:1])
        counted = flops(dense)["dense"] / (
            flops(small)["dense"] if method == "sfp" else flops(masked)["kept"]
        )
        with torch.no_grad():
            pair = [partial(each, images) for each in (dense, small if method == "sfp" else masked)]
            ratios = [seconds(pair[0], 2) / seconds(pair[1], 2) for _ in range(8)][1:]
        share = (statistics.median(ratios) - 1) / (counted - 1)
        kind = "exported" if method == "sfp" else "masked"
        yield Row(
            f"Speed-up of `{method}`'s {kind} `{network}`",
            ratios,
            f"counted {counted:.2f}; {share:.0%} of that gain",
        )


SECTIONS = {section.__name__: section for section in (graph, step, job, methods, seeds, swap, sparsity)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; all if none")
    parser.add_argument("--domainbed", metavar="CHECKOUT", help="time its ERM in place of the plain loop")
    parser.add_argument("--jobs", type=int, default=2, help="turns of the sections that train whole runs")
    parser.add_argument("--methods", nargs="+", default=list(PAIRS), choices=PAIRS, help="for `methods`")
    parser.add_argument("--digits", default="full", choices=["full", "sample"], help="for `methods`")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="an option for our side"
    )
    parser.add_argument("--record", type=Path, metavar="FOLDER", help="also write the ratios there, as JSON")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"unknown section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    arguments.options = dict(setting.partition("=")[::2] for setting in arguments.set)
    keep_freed_memory()
    print(f"{HARDWARE}; torch {torch.__version__}\n\n| Ratio | Median | Range | |\n|---|---|---|---|")
    settings = {
        "options": arguments.options,
        "baseline": "DomainBed" if arguments.domainbed else "plain loop",
    }
    rows, written = [], None
    with multiprocessing.get_context("spawn").Pool(1) as other:
        for name in arguments.sections or SECTIONS:
            for row in SECTIONS[name](arguments, other):
                print(row, flush=True)
                rows.append(row)
                written = arguments.record and write_record(arguments.record, rows, settings)
    if written:
        print(f"\nRecorded in {written}")
