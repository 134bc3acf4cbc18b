"""`evil sweep`: from a plan to finished runs, saying how each one ended."""

import os
import signal
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import torch

from data_prep.benchmark import EARLIER_DEFAULTS, Benchmark
from data_prep.support.errors import InputError
from data_prep.support.files import make_folder
from evil_lib.devices import usable_gpus
from evil_lib.runs import store
from evil_lib.runs.migration import as_begun
from evil_lib.runs.spec import RunSpec, resolve
from evil_lib.sweeps.grid import check_size, repeats, with_each_test_domain
from evil_lib.sweeps.plan import Plan, read_plan
from evil_lib.sweeps.pool import run_on_pool, share_out
from evil_lib.sweeps.running import FAILURE, Loader, as_known_under, describe
from evil_lib.sweeps.slurm import check_slurm, run_on_slurm
from evil_lib.training.evaluation import MOST_TRAINING_IMAGES, accuracy
from evil_lib.training.history import History, Selector
from evil_lib.training.options import MachineOptions

STARTING_WEIGHTS = ("network", "pretrained", "weights", "zero_shot")  # the options that decide the downloads


def sweep(plan_file: Path, out: Path, workers: int | None, slurm: bool, dry_run: bool) -> int:
    """Returns how many runs failed."""
    if out.is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    with suppress(FileNotFoundError):  # a loop of links or a closed folder shows before any data is loaded
        os.scandir(out).close()
    plan, out, shares, loader = read_plan(plan_file), out.resolve(), share_out(workers), Loader()
    if not slurm:
        for _, options in (variant for block in plan.blocks for variant in block.variants):
            MachineOptions.pick(options).torch_device()
    elif not dry_run:
        check_slurm(out)
    specs = list_specs(plan, loader, out)
    left = [spec for spec in as_known_under(out, specs) if not (out / spec.name / store.RESULT).exists()]
    failed_before = sum((out / spec.name / FAILURE).exists() for spec in left)
    print(
        f"Runs: {len(specs)}. Finished: {len(specs) - len(left)}. "
        f"Failed, to be tried again: {failed_before}. To do: {len(left) - failed_before}.",
        flush=True,
    )
    if not left:
        return 0
    labels = Labels(specs)
    if dry_run:
        at_once = min(plan.slurm.parallelism, plan.slurm.array_size) if slurm else len(shares)
        threads = min(plan.slurm.cpus, torch.get_num_threads()) if slurm else shares[0].threads
        _show_cost(left, loader, labels, threads, min(at_once, len(left)))
        return 0
    del loader  # the workers need the memory
    starts = {tuple(spec.header["config"][name] for name in STARTING_WEIGHTS): spec for spec in left}
    for spec in starts.values():
        spec.fetch_weights()
    make_folder(out)
    log = Log(len(left), labels)
    with _signals_interrupt():
        if slurm:
            run_on_slurm(left, out, plan.code, plan.slurm, log.announce)
        else:
            run_on_pool(left, out, plan.code, shares, log.announce)
    print(f"Finished: {len(specs) - log.failed}. Failed: {log.failed}. Stored in {out}")
    if log.failed:
        print(f"A failed run's folder has a {FAILURE}. The same command tries them again.")
    return log.failed


class Labels:
    """Tells runs apart by the options in which the plan's runs differ."""

    def __init__(self, specs: Sequence[RunSpec]) -> None:
        seen: dict[str, set[str]] = {}
        for spec in specs:
            for name, value in (spec.data_options | spec.options).items():
                seen.setdefault(name, set()).add(repr(value))
        self.varying = [name for name, values in seen.items() if len(values) > 1]

    def of(self, *specs: RunSpec) -> str:
        """What the runs have in common."""
        first, *others = (spec.data_options | spec.options for spec in specs)
        common = [name for name in self.varying if name in first]
        common = [name for name in common if all(other.get(name) == first[name] for other in others)]
        values = (",".join(first[name]) if isinstance(first[name], list) else first[name] for name in common)
        settings = "".join(f" {name}={value}" for name, value in zip(common, values, strict=True))
        return f"{specs[0].method} on {specs[0].header['config']['dataset']}{settings}"


class Log:
    """One line a run."""

    def __init__(self, total: int, labels: Labels) -> None:
        self.total, self.labels, self.ended, self.failed = total, labels, 0, 0

    def announce(self, spec: RunSpec, failure: str | None) -> None:
        self.ended += 1
        self.failed += failure is not None
        label = self.labels.of(spec)
        line = f"finished {label}" if failure is None else f"FAILED {label} ({spec.name}): {failure}"
        print(f"[{self.ended}/{self.total}] {line}", flush=True)


def _show_cost(specs: Sequence[RunSpec], loader: Loader, labels: Labels, threads: int, at_once: int) -> None:
    costs = list(estimates(specs, loader, threads))
    rows = [
        (labels.of(*kind), len(kind), _duration(seconds), _duration(seconds and seconds * len(kind)))
        for kind, seconds in costs
    ]
    print(pd.DataFrame(rows, columns=["kind", "runs", "each", "together"]).to_markdown(index=False))
    timed = [seconds for kind, seconds in costs if seconds for _ in kind]
    if timed:
        elapsed = max(sum(timed) / at_once, *timed)
        untimed = f" Runs that could not be timed: {len(specs) - len(timed)}." * (len(timed) < len(specs))
        print(
            f"Estimate: {_duration(sum(timed))} of training, or {_duration(elapsed)} with {at_once} at once. "
            f"Timed on this machine, with threads={threads}.{untimed}"
        )


def _duration(seconds: float | None) -> str:
    """
    >>> [_duration(seconds) for seconds in (4.26, 150, 9000, None)]
    ['4.3 s', '2.5 min', '2.5 h', 'unknown']
    """
    if seconds is None:
        return "unknown"
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:,.1f} {unit}"


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """SIGTERM and a closed terminal end the sweep as Ctrl-C does. What `nohup` ignores stays ignored."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def without_device(options: Mapping[str, Any]) -> dict[str, Any]:
    """A cluster's login node need not have the GPU that its jobs will."""
    return {name: value for name, value in options.items() if name != "device"}


def list_specs(plan: Plan, loader: Loader, out: Path | None = None) -> list[RunSpec]:
    """Loads each dataset and builds each network, so that a mistake shows before anything trains."""
    specs: dict[str, RunSpec] = {}
    blocks = [(block, with_each_test_domain(block.dataset, block.data_options)) for block in plan.blocks]
    check_size(sum(len(block.variants) * len(each) for block, each in blocks) * len(plan.seeds) * plan.trials)
    for block, each in blocks:
        for data_options in each:
            data = loader.load(block.dataset, data_options)
            if out and (begun := as_begun(data, out)) is not data:  # the workers load it by these options
                data_options = data_options | {
                    name: begun.options[name] for name in EARLIER_DEFAULTS if name in begun.options
                }
                data = loader.load(block.dataset, data_options)
            for method, options in block.variants:
                resolve(data, method, without_device(options)).dry_run()
            for method, options in repeats(block.variants, plan.seeds, plan.trials):
                spec = resolve(data, method, without_device(options))
                spec = replace(spec, dataset=block.dataset, data_options=data_options, options=options)
                specs.setdefault(spec.name, spec)  # two entries may spell the same run
    return list(specs.values())


TIMED_STEPS, TIMED_IMAGES = 5, 512


def estimates(
    specs: Sequence[RunSpec], loader: Loader, threads: int
) -> Iterator[tuple[list[RunSpec], float | None]]:
    """Each kind of run, and the seconds that one of them takes: None if it cannot even start."""
    kinds = defaultdict(list)
    for spec in specs:
        kinds[_kind(spec)].append(spec)
    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        for members in kinds.values():
            first, seconds = members[0], None
            try:
                seconds = seconds_of(first, loader.load(first.dataset, first.data_options))
            except Exception as error:
                warnings.warn(f"{first.name} could not be timed. {describe(error)}", stacklevel=2)
            yield members, seconds
    finally:
        torch.set_num_threads(usual)


def _kind(spec: RunSpec) -> str:
    """Seeds, trials and real numbers such as rates and weights leave the work of a step as it is."""
    config = {name: value for name, value in spec.header["config"].items() if name not in ("seed", "trial")}
    costly = {name: value for name, value in config.items() if not isinstance(value, float)}
    return repr((spec.dataset, spec.data_options, spec.options.get("device"), costly))


def seconds_of(spec: RunSpec, data: Benchmark) -> float:
    options = spec.options if usable_gpus() else without_device(spec.options)
    trainer = resolve(data, spec.method, options).new_trainer(data)
    steps = trainer.options.steps

    def timed(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        if trainer.device.type == "cuda":
            torch.cuda.synchronize(trainer.device)
        return time.perf_counter() - began

    preparation = timed(trainer.begin)
    # A warm-up's steps are plain ERM's, so skip them. The median leaves out the first step's set-up.
    trainer.step = min(trainer.timeline.warmup_steps, steps - 1)
    a_step = median(timed(trainer.advance) for _ in range(min(TIMED_STEPS, steps - trainer.step)))
    sample = data.validation[:TIMED_IMAGES]
    history, selector = History(replace(data, validation=sample), trainer), Selector(data, trainer)
    a_row = timed(history.row)
    an_image = timed(lambda: accuracy(trainer.network, sample, data.scoring)) / len(sample)
    rows = -(-steps // history.period)
    looks = -(-steps // selector.period) if selector.active else 0
    images = rows * (len(data.validation) - len(sample)) + looks * len(selector.split)
    images += min(len(data.train), MOST_TRAINING_IMAGES) + len(data.validation) + len(data.test)
    return preparation + steps * a_step + rows * a_row + images * an_image
