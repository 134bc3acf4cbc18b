"""A bounded pool of worker processes on this machine, with its threads and GPUs shared out."""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import torch

from evil_lib.runs import store
from evil_lib.runs.spec import RunSpec
from evil_lib.sweeps.failures import record_failure

ANSWER = "answer: "  # tells a worker's answers from what a library prints as it is imported
GRACE_SECONDS = 5


@dataclass(frozen=True)
class Share:
    """What one worker may use."""

    threads: int
    gpu: str | None

    def environment(self) -> dict[str, str]:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.threads))
        return threads | ({} if self.gpu is None else {"CUDA_VISIBLE_DEVICES": self.gpu})


def share_out(workers: int | None) -> list[Share]:
    """Unless told, one worker a GPU, or a single one."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [name.strip() for name in visible.split(",")] if visible else list(map(str, range(count)))
    workers = workers or count or 1
    threads = max(1, torch.get_num_threads() // workers)
    return [Share(threads, gpus[index % count] if count else None) for index in range(workers)]


class Worker:
    """A process, and a thread that puts its answers in `news`: each one, then None when it has ended."""

    def __init__(self, share: Share, out: Path, code: str | None, news: "News") -> None:
        self.share = share
        # Several bars would overwrite each other. The path makes it import the library that we did.
        settings = {"EVIL_PROGRESS": "off", "PYTHONPATH": os.pathsep.join(sys.path), **share.environment()}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "evil_lib.sweeps.worker", str(out), str(share.threads), code or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | settings,
            text=True,
            start_new_session=True,  # Ctrl-C reaches the sweep alone, so it is not taken for a failure
        )
        Thread(target=self._relay, args=[news], daemon=True).start()

    def _relay(self, news: "News") -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                if line.startswith(ANSWER):
                    news.put((self, line.removeprefix(ANSWER)))
        news.put((self, None))

    def send(self, spec: RunSpec) -> None:
        with suppress(OSError):  # if it has died, `news` will say so
            print(json.dumps(asdict(spec)), file=self.process.stdin, flush=True)

    def stop(self) -> None:
        assert self.process.stdin
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(GRACE_SECONDS)
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()

    def cause_of_death(self) -> str:
        status = self.process.wait()
        if status >= 0:
            return f"Its worker exited with status {status}."
        hint = " It may have run out of memory: try fewer --workers." if -status == signal.SIGKILL else ""
        return f"Its worker was ended by signal {-status} ({signal.strsignal(-status)}).{hint}"


News = SimpleQueue[tuple[Worker, str | None]]
Announce = Callable[[RunSpec, str | None], None]  # of a run that has ended, and why it failed if it did


def run_on_pool(
    specs: Sequence[RunSpec], out: Path, code: str | None, shares: Sequence[Share], announce: Announce
) -> None:
    waiting, unused, news = deque(specs), deque(shares), News()
    busy: dict[Worker, RunSpec] = {}
    try:
        while waiting or busy:
            while waiting and unused:
                worker = Worker(unused.popleft(), out, code, news)
                busy[worker] = waiting.popleft()
                worker.send(busy[worker])
            worker, answer = news.get()
            if worker not in busy:  # the end of one that we stopped
                continue
            spec = busy[worker]
            failure = json.loads(answer) if answer else _death(worker, spec, out)
            announce(spec, failure)
            # After an error on a GPU, a process may be unable to use it again.
            if waiting and answer and not (failure and worker.share.gpu):
                busy[worker] = waiting.popleft()
                worker.send(busy[worker])
            else:
                worker.stop()
                del busy[worker]
                unused.append(worker.share)
    finally:
        for worker in busy:
            worker.stop()


def _death(worker: Worker, spec: RunSpec, out: Path) -> str | None:
    if (out / spec.name / store.RESULT).exists():
        return None
    return record_failure(out / spec.name, spec.header["config"], worker.cause_of_death())
