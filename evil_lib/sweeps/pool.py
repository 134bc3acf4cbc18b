"""Worker processes on this machine, with its threads and GPUs shared out. Each is a loky executor of one."""

import math
import os
import re
import signal
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from multiprocessing import connection
from pathlib import Path
from threading import TIMEOUT_MAX, Thread
from typing import NamedTuple

import psutil
import torch

from data_prep.support.errors import InputError
from evil_lib.devices import keep_freed_memory, usable_gpus
from evil_lib.runs import store
from evil_lib.runs.spec import RunSpec
from evil_lib.sweeps.running import AfterRun, Announce, attempt, record_failure

GRACE_SECONDS = 5  # for a worker to store its checkpoint
LEAST_WORKER_BYTES = 200e6  # importing torch alone takes that
SETTINGS = {
    "EVIL_PROGRESS": "off",  # several bars would overwrite each other
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # a larger dataset is no leak
    "PYTHONSAFEPATH": "1",  # a file in the user's folder must not hide a module
}


class Allotment(NamedTuple):
    """What one worker may use."""

    threads: int
    gpu: str | None

    def environment(self) -> dict[str, str]:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.threads))
        return threads | ({} if self.gpu is None else {"CUDA_VISIBLE_DEVICES": self.gpu})


def share_out(workers: int | None) -> list[Allotment]:
    """Returns each worker's threads and GPU. Unless told, there is one worker a GPU, or a single one."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [visible.split(",")[index].strip() if visible else str(index) for index in usable_gpus()]
    workers = workers or len(gpus) or 1
    threads = max(1, torch.get_num_threads() // workers)
    return [Allotment(threads, gpus[index % len(gpus)] if gpus else None) for index in range(workers)]


def run_on_pool(
    specs: Sequence[RunSpec],
    out: Path,
    code: str | None,
    allotments: Sequence[Allotment],
    announce: Announce,
    then: Mapping[str, AfterRun] = {},
    deadline: float = math.inf,
) -> None:
    """Trains the runs with a worker for each allotment, and announces each as it ends.

    `then` has further work, by a run's name. By `deadline`, in `time.monotonic`, all have a checkpoint.
    """
    from loky import BrokenProcessPool, ProcessPoolExecutor

    if min(len(allotments), len(specs)) * LEAST_WORKER_BYTES > psutil.virtual_memory().total:
        raise InputError(
            f"This machine has too little memory for {len(allotments)} workers. Lower --workers."
        )
    waiting, (lifeline, our_end) = deque(specs), connection.Pipe(duplex=False)
    busy: dict[Future[str | None], tuple[RunSpec, Allotment, ProcessPoolExecutor]] = {}

    def send_next(allotment: Allotment, worker: ProcessPoolExecutor | None = None) -> None:
        try:
            given, variables = (allotment.threads, lifeline), SETTINGS | allotment.environment()
            worker = worker or ProcessPoolExecutor(1, initializer=_start, initargs=given, env=variables)
            future = worker.submit(attempt, waiting[0], out, code, then.get(waiting[0].name))
        except BrokenProcessPool:  # it died between two runs
            return send_next(allotment)
        except OSError as error:
            raise InputError(f"Cannot start a worker: {error.strerror}. Lower --workers.") from error
        busy[future] = waiting.popleft(), allotment, worker

    try:
        for allotment in allotments[: len(specs)]:
            send_next(allotment)
        while busy and (left := deadline - GRACE_SECONDS - time.monotonic()) > 0:
            if not (done := wait(busy, min(left, TIMEOUT_MAX), FIRST_COMPLETED).done):
                break
            future = done.pop()
            (spec, allotment, worker), death = busy.pop(future), future.exception()
            failure = _record_death(death, spec, out) if death else future.result()
            # After an error on a GPU, a process may be unable to use it again.
            if retired := not waiting or death or (failure and allotment.gpu):
                worker.shutdown()
            if waiting:
                send_next(allotment, None if retired else worker)
            announce(spec, failure)
    finally:
        our_end.close()
        wait(busy, GRACE_SECONDS)
        for *_, worker in busy.values():
            worker.shutdown(kill_workers=True)


def _record_death(error: BaseException, spec: RunSpec, out: Path) -> str | None:
    """Returns why a worker died, or None if its run had been finished by then."""
    if (out / spec.name / store.RESULT).exists():
        return None
    ending = found[1] if (found := re.search("{(.+)}", str(error))) else repr(error)  # loky's {SIGKILL(-9)}
    hint = " It may have run out of memory: try fewer --workers." if "SIGKILL" in ending else ""
    return record_failure(out / spec.name, spec.header["config"], f"Its worker ended with {ending}.{hint}")


# The rest runs in a worker.
def _start(threads: int, lifeline: connection.Connection) -> None:
    if os.name == "posix":
        os.setsid()  # Ctrl-C reaches the sweep alone, so it is not taken for a failure
    del os.environ["PYTHONSAFEPATH"]  # a script that the user's code starts may need its neighbours
    sys.stdout = sys.stderr  # a user's method may print
    torch.set_num_threads(threads)
    keep_freed_memory()
    Thread(target=_end_with_sweep, args=[lifeline], daemon=True).start()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds a half-written file


def _end_with_sweep(lifeline: connection.Connection) -> None:
    """Ends this worker when the pipe closes, which it does even if the sweep is killed."""
    connection.wait([lifeline])
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)
