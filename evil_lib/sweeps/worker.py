"""A process of the local pool. It reads one spec a line, and answers each with why it failed, or null."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from queue import SimpleQueue

import torch

from evil_lib.runs.spec import RunSpec
from evil_lib.sweeps.pool import ANSWER, GRACE_SECONDS
from evil_lib.sweeps.running import Runner


def listen(requests: "SimpleQueue[str]") -> None:
    with os.fdopen(os.dup(sys.stdin.fileno())) as lines:
        for line in lines:
            requests.put(line)
    # The pipe closes however the sweep ends, so even one that is killed leaves no worker behind.
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def serve(out: str, threads: str, code: str) -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds a half-written file
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a user's method may print
    torch.set_num_threads(int(threads))
    requests: SimpleQueue[str] = SimpleQueue()
    threading.Thread(target=listen, args=[requests], daemon=True).start()
    runner = Runner(Path(out), code or None)
    while True:
        failure = runner.attempt(RunSpec(**json.loads(requests.get())))
        print(f"\n{ANSWER}{json.dumps(failure)}", file=answers, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
