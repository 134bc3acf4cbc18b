"""A sweep as Slurm arrays, through submitit.

How a run ended is read from its folder, and whether its job is alive from `squeue`. submitit's own answers
come from `sacct`, without which it waits for a killed job for ever.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import time
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import torch

from data_prep.support.errors import InputError, require_extra
from data_prep.support.options import Bounds, Count, Options, TwoOrMore, option
from evil_lib.devices import keep_freed_memory
from evil_lib.runs import store
from evil_lib.runs.spec import RunSpec
from evil_lib.sweeps.running import Announce, attempt, describe, forget_failure, record_failure
from evil_lib.tables.reading import read_failure

Natural = Annotated[int, Bounds("at least 0", lambda value: value >= 0)]
Gigabytes = Annotated[float, Bounds("above 0 and at most 1e6", lambda value: 0 < value <= 1e6)]
LOGS = ".slurm"
# With any of these, the sweep could not find, time or requeue its jobs.
OUR_FLAGS = (
    "array", "clusters", "cpus-per-task", "error", "job-name", "no-requeue", "output", "parsable", "quiet",
    "signal", "test-only", "time", "wait", "wrap",
)  # fmt: skip
ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED",
    "TIMEOUT",
}  # fmt: skip
CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS")
WARNING_SECONDS = 30  # before its time is up, a job is told to requeue itself
LONGEST_PAUSE_SECONDS, LONGEST_OUTAGE_SECONDS, COMMAND_SECONDS = 30, 900, 60


@dataclass(frozen=True)
class SlurmOptions(Options):
    """The section `slurm` of a plan, which describes one job."""

    partition: str | None = option(None, "The cluster's default if unset")
    account: str | None = option(None, "The account that is charged")
    qos: str | None = option(None, "The quality of service")
    constraint: str | None = option(None, "Features that a node must have")
    minutes: TwoOrMore = option(60, "Time limit of a job; a longer run is requeued")
    gpus: Natural = option(0, "GPUs of a job; a run uses one")
    gpu_type: str | None = option(None, "Slurm's name of the GPU, such as a100; any if unset")
    cpus: Count = option(1, "Cores of a job")
    memory_gb: Gigabytes | None = option(None, "Memory of a job")
    parallelism: Count = option(64, "The most jobs that run at once")
    array_size: Count = option(1000, "The most jobs that are queued at once")
    retries: Natural = option(3, "How often a run is requeued at its time limit, or submitted if killed")
    flags: str | None = option(None, "Further flags of sbatch, as on its command line")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("partition", "account", "qos", "constraint", "gpu_type"):
            value = getattr(self, name)
            if value is not None and not re.fullmatch(r"[\w.,:@+*&|()\[\]/-]+", value):
                raise InputError(f"{name} must be a name that Slurm knows, with no spaces, not {value!r}.")
        if self.gpu_type and not self.gpus:
            raise InputError("gpu_type is set, but gpus is 0. Add `gpus: 1`.")
        self.further_flags()

    def further_flags(self) -> dict[str, str | bool]:
        try:
            words = shlex.split(self.flags or "")
        except ValueError as error:
            raise InputError(f"Cannot read the slurm flags: {error}.") from error
        flags = {}
        for word in words:
            if not (found := re.fullmatch(r"--([a-z][a-z-]*)(?:=(.+))?", word)):
                raise InputError(f"Write each of the slurm flags as --name or --name=value, not as {word!r}.")
            if any(ours.startswith(found[1]) for ours in OUR_FLAGS):  # sbatch takes abbreviations
                raise InputError(f"The sweep manages --{found[1]}. Remove it from the slurm flags.")
            flags[found[1]] = found[2] or True
        return flags

    def for_submitit(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("partition", "account", "qos", "constraint")},
            "time": self.minutes,
            "gres": ":".join(filter(None, ["gpu", self.gpu_type, str(self.gpus)])) if self.gpus else None,
            "cpus_per_task": self.cpus,
            "srun_args": [f"--cpus-per-task={self.cpus}"],  # some versions of srun do not inherit it
            "mem": f"{max(1, round(self.memory_gb * 1024))}M" if self.memory_gb else None,
            "array_parallelism": self.parallelism,
            "signal_delay_s": WARNING_SECONDS,
            "stderr_to_stdout": True,
            "additional_parameters": {"requeue": True} | self.further_flags(),
        }


@dataclass(frozen=True)
class SlurmRun:
    """What a job calls."""

    out: Path
    code: str | None
    threads: int

    def __call__(self, spec: RunSpec) -> None:
        torch.set_num_threads(self.threads)
        keep_freed_memory()
        if failure := attempt(spec, self.out, self.code):
            raise SystemExit(failure)  # so that Slurm shows the job as failed too

    def checkpoint(self, spec: RunSpec) -> Any:
        """submitit requeues only what has this method. The run's own checkpoint holds its progress."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, spec)


def check_slurm(out: Path) -> None:
    """Refuses a machine or a folder from which no job could be submitted."""
    if missing := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]:
        raise InputError(f"--slurm needs Slurm's {missing[0]}. Run it on a login node, or use --workers.")
    require_extra("slurm", "--slurm", "submitit")
    if not str(out).isprintable() or re.search(r"[%\\]", str(out)):
        raise InputError(f"Slurm would misread the %, \\ or line break in {str(out)!r}. Use another folder.")


def job_name(out: Path) -> str:
    """Returns the name of all the jobs of a folder, by which they are watched and cancelled."""
    return f"evil-{hashlib.sha256(os.fsencode(out)).hexdigest()[:10]}"


def run_on_slurm(
    specs: Sequence[RunSpec], out: Path, code: str | None, options: SlurmOptions, announce: Announce
) -> None:
    """Submits a job for each run, announces each as it ends, and cancels them all if it is stopped."""
    name = job_name(out)
    if set(_states(name).values()) - ENDED:
        raise InputError(f"Jobs for {out} are still queued. Wait, or end them with: scancel --name={name}")
    waiting, deaths = deque(specs), Counter[str]()
    try:
        while waiting:  # one array at a time, so that `parallelism` holds for the whole sweep
            array = [waiting.popleft() for _ in range(min(len(waiting), options.array_size))]
            jobs = _submit(SlurmRun(out, code, options.cpus), array, options)
            for job, state in _endings(name, list(jobs)):
                spec, folder = jobs[job], out / jobs[job].name
                if (folder / store.RESULT).exists():
                    announce(spec, None)
                elif failure := read_failure(folder):
                    announce(spec, failure)
                elif deaths[spec.name] < options.retries:
                    deaths[spec.name] += 1
                    notice = f"Job {job} ended as {state}. {spec.name} is submitted again."
                    warnings.warn(notice, stacklevel=2)
                    waiting.append(spec)
                else:
                    cause = f"Its last Slurm job, {job}, ended as {state}. The log is in {out / LOGS}."
                    announce(spec, record_failure(folder, spec.header["config"], cause))
    except BaseException:
        try:
            _ask("scancel", f"--user={os.getuid()}", f"--name={name}")
        except InputError as error:
            warnings.warn(f"{error} End the jobs with: scancel --name={name}", stacklevel=2)
        raise


def _submit(run: SlurmRun, array: Sequence[RunSpec], options: SlurmOptions) -> dict[str, RunSpec]:
    import submitit

    executor = submitit.SlurmExecutor(run.out / LOGS, max_num_timeout=options.retries)
    executor.update_parameters(job_name=job_name(run.out), **options.for_submitit())
    for spec in array:
        forget_failure(run.out / spec.name)  # or it would be taken for this job's
    cluster = {key: value for key, value in os.environ.items() if key.startswith(CLUSTER_VARIABLES)}
    try:
        with submitit.helpers.clean_env():  # the sweep may itself be running in a job
            os.environ.update(cluster)
            jobs = executor.map_array(run, array)
    except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
        raise InputError(f"Slurm refused the jobs. Check the plan's slurm settings. {error}") from error
    except OSError as error:
        raise InputError(f"Cannot submit from {run.out / LOGS}: {describe(error)}.") from error
    return {job.job_id: spec for job, spec in zip(jobs, array, strict=True)}


def _endings(name: str, jobs: list[str]) -> Iterator[tuple[str, str]]:
    """Yields each job as it ends, with its last state."""
    began = answered = time.monotonic()
    while jobs:
        time.sleep(min(1 + (time.monotonic() - began) / 20, LONGEST_PAUSE_SECONDS))
        try:
            states = _states(name)
        except InputError:  # a busy controller is no reason to give up a day's work
            if time.monotonic() - answered > LONGEST_OUTAGE_SECONDS:
                raise
            continue
        answered = time.monotonic()
        ended = {job: states.get(job, "unknown") for job in jobs if job not in states or states[job] in ENDED}
        jobs = [job for job in jobs if job not in ended]
        yield from ended.items()


def _states(name: str) -> dict[str, str]:
    """Returns the state of each job of that name."""
    chosen = ("--all", "--states=all", f"--user={os.getuid()}", f"--name={name}")
    listing = _ask("squeue", "--noheader", "--array", "--format=%i %T", *chosen)
    return dict(re.findall(r"^(\d\S*) (\S+)$", listing, re.MULTILINE))  # not the line `CLUSTER: NAME`


def _ask(*command: str) -> str:
    # A user's standing filters would hide our jobs.
    filters = ("SQUEUE_", "SCANCEL_")
    settings = {key: value for key, value in os.environ.items() if not key.startswith(filters)}
    try:
        done = subprocess.run(command, capture_output=True, env=settings, timeout=COMMAND_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"Slurm's {command[0]} did not answer in {COMMAND_SECONDS} s.") from None
    if done.returncode:
        raise InputError(f"Slurm's {command[0]} failed: {done.stderr.decode('utf-8', 'replace').strip()}.")
    return done.stdout.decode("utf-8", "replace")
