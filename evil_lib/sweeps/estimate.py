"""What runs will cost, from a few real steps and an evaluation of each kind."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import median

import torch

from data_prep.benchmark import Benchmark
from evil_lib.devices import usable_gpus
from evil_lib.runs.spec import RunSpec, resolve
from evil_lib.sweeps.failures import describe
from evil_lib.sweeps.listing import without_device
from evil_lib.sweeps.loader import Loader
from evil_lib.training.evaluation import MOST_TRAINING_IMAGES, accuracy
from evil_lib.training.history import History
from evil_lib.training.selection import Selector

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
    a_row = timed(lambda: history.row(trainer))
    an_image = timed(lambda: accuracy(trainer.network, sample, data.scoring)) / len(sample)
    rows = -(-steps // history.period)
    looks = -(-steps // selector.period) if selector.active else 0
    images = rows * (len(data.validation) - len(sample)) + looks * len(selector.split)
    images += min(len(data.train), MOST_TRAINING_IMAGES) + len(data.validation) + len(data.test)
    return preparation + steps * a_step + rows * a_row + images * an_image
