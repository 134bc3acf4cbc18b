"""A tiny plan whose own method goes wrong on demand."""

import json
import subprocess
import sys
import time

from helpers import image_folder
from safetensors.torch import load_file

EVIL = [sys.executable, "-c", "import sys; from evil_lib.cli import main; sys.exit(main())"]
FAULTY = '''
import os, signal, subprocess, time
from pathlib import Path

import evil_lib


@evil_lib.register("faulty")
class Faulty(evil_lib.Objective):
    """ERM that notes each step and its process. Its fault comes before step 3: once, unless it is doomed."""

    fault = evil_lib.option("none")

    def before_step(self, trainer):
        fault = self.options.fault
        trace = Path(__file__).with_name(f"{fault}-{trainer.seed}.trace")
        with trace.open("a", encoding="utf-8") as file:
            print(trainer.step, os.getpid(), file=file)
        print("a method may print")
        visits = sum(line.startswith("3 ") for line in trace.read_text("utf-8").splitlines())
        if trainer.step != 3 or (visits > 1 and fault != "doomed"):
            return
        if fault == "raise":
            raise RuntimeError("no luck")
        if fault in ("kill", "doomed"):
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "time-up":  # the signal that Slurm sends before a job's time limit
            job = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format(**os.environ)
            subprocess.run(["scancel", "--signal=USR2", job], check=True)
        if fault == "slow":
            time.sleep(2)
        if fault in ("hang", "time-up"):
            time.sleep(200)
'''
PLAN = """\
format: 1
code: mine.py
datasets: [pets]
methods:
  - method: evil+faulty
    fault: {faults}
options:
  {{network: small-cnn, image_size: 16, steps: 5, width: 2, batch_size: 4, checkpoint_every: 2, device: cpu}}
"""


def faulty_plan(folder, faults, more=""):
    image_folder(folder / "pets")
    (folder / "mine.py").write_text(FAULTY, "utf-8")
    (folder / "plan.yaml").write_text(PLAN.format(faults=faults) + more, "utf-8")
    return folder / "plan.yaml"


def trace(folder, fault, seed=0):
    """The steps that a run has begun, and the processes in which it did."""
    path = folder / f"{fault}-{seed}.trace"
    rows = [line.split() for line in path.read_text("utf-8").splitlines()] if path.exists() else []
    return [int(step) for step, _ in rows], {int(process) for _, process in rows}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def by_fault(out, name):
    """The folders that hold a record called `name`."""
    return {
        json.loads(path.read_text("utf-8"))["config"]["fault"]: path.parent for path in out.glob(f"*/{name}")
    }


def weights(folder):
    return load_file(folder / "model.safetensors")


def is_alive(process):
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", str(process)], capture_output=True, encoding="utf-8"
    ).stdout
    return state.strip()[:1] not in ("", "Z")
