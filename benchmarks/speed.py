"""The ratios behind docs/performance.md. Run it with nothing else on the machine.

    python benchmarks/speed.py                                # everything, on CUDA if there is one
    python benchmarks/speed.py step job --domainbed CHECKOUT  # against DomainBed's own ERM
    python benchmarks/speed.py step --set precision=bf16 --set compile=true --set fused=true

The two sides of a ratio take turns, and each line has the median and the range over the turns. The baseline
has a process of its own, so that it does not share our allocator's settings.
"""

import argparse
import multiprocessing
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from baseline import Baseline

import data_prep
import evil_lib
from data_prep.benchmark import Benchmark, Split
from evil_lib.runs.spec import resolve
from evil_lib.training.memory import keep_freed_memory
from evil_lib.training.trainer import Trainer

GPU = torch.cuda.is_available()
PROTOCOL: dict[str, Any] = {"network": "domainbed-cnn", "lr": 0.001, "schedule": "constant", "steps": 5000}
RESNET = {"network": "resnet50", "pretrained": False, "lr": 5e-5, "steps": 5000, "freeze_bn": False}
PAIRS = {"evil": "erm", "sfp": "gated", "sam": "erm", "rebalance": "erm"}
RESNET_BATCH = 32 if GPU else 4
# DomainBed's job has 70,000 digits, and evaluates 50 times, 100 steps apart. A CPU takes a hundredth of the
# digits and of the steps, which keeps the proportion of training to evaluation.
SHRINK, CHECKPOINTS = 1 if GPU else 100, 50
PERIOD = 100 // SHRINK


def seconds(work: Callable[[], object], times: int = 1) -> float:
    wait = torch.cuda.synchronize if GPU else lambda: None
    wait()
    started = time.perf_counter()
    for _ in range(times):
        work()
    wait()
    return (time.perf_counter() - started) / times


def line(label: str, ratios: Sequence[float], note: str = "") -> str:
    return f"| {label} | {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} | {note} |"


@cache
def dataset(name: str) -> Benchmark:
    if name == "colored-mnist":
        data = data_prep.load(name, digits="full" if GPU else "sample")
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


def step(arguments: argparse.Namespace, other: Any) -> Iterator[str]:
    cases = {"MNIST": ("colored-mnist", PROTOCOL, arguments.domainbed, 200 if GPU else 3)}
    cases["ResNet-50"] = ("photos", RESNET | {"batch_size": RESNET_BATCH}, None, 20 if GPU else 1)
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
        yield line(
            f"{label} step: baseline's time over ours",
            [a / b for a, b in turns],
            f"{mine:.3f} s; floor {floor:.3f} s",
        )


def job(arguments: argparse.Namespace, other: Any) -> Iterator[str]:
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
    yield line("Whole job: baseline's time over ours", ratios, f"They select {chosen}")


def methods(arguments: argparse.Namespace, _: Any) -> Iterator[str]:
    """Whole runs of the default network, in turns, with every swap, pruning and scout counted."""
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
        yield line(
            f"`{name}`'s mean step over `{base}`'s",
            ratios[name],
            f"{1000 * spent[base] * 10 / trainers[base].step:.1f} ms a step for `{base}`",
        )


def swap(arguments: argparse.Namespace, _: Any) -> Iterator[str]:
    options = RESNET | {"batch_size": RESNET_BATCH, "score_samples": RESNET_BATCH, "warmup": 0}
    trainer = trainer_for("photos", "evil", options | arguments.options, steps_taken=2)
    part: Any = trainer.parts[0]
    ratios = [seconds(lambda: part.explore(trainer)) / seconds(trainer.advance) for _ in range(3)]
    yield line("ResNet-50 mask update, in training steps", ratios, f"{RESNET_BATCH} images a domain in both")


def sparsity(arguments: argparse.Namespace, _: Any) -> Iterator[str]:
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
        yield line(
            f"Speed-up of `{method}`'s {kind} `{network}`",
            ratios,
            f"counted {counted:.2f}; {share:.0%} of that gain",
        )


SECTIONS = {section.__name__: section for section in (step, job, methods, swap, sparsity)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; all if none")
    parser.add_argument("--domainbed", metavar="CHECKOUT", help="time its ERM in place of the plain loop")
    parser.add_argument(
        "--jobs", type=int, default=2, help="turns of `job` and `methods`, which take minutes"
    )
    parser.add_argument("--methods", nargs="+", default=list(PAIRS), choices=PAIRS, help="for `methods`")
    parser.add_argument("--digits", default="full", choices=["full", "sample"], help="for `methods`")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="an option for our side"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"unknown section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    arguments.options = dict(setting.partition("=")[::2] for setting in arguments.set)
    keep_freed_memory()
    hardware = (
        torch.cuda.get_device_name() if GPU else f"{platform.machine()}, {torch.get_num_threads()} threads"
    )
    print(f"{hardware}; torch {torch.__version__}\n\n| Ratio | Median | Range | |\n|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1) as other:
        for name in arguments.sections or SECTIONS:
            for row in SECTIONS[name](arguments, other):
                print(row, flush=True)
