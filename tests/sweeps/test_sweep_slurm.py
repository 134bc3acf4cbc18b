"""Against a real one-node Slurm, which has no accounting and so no working `sacct`."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import ROOT, same
from sweep_helpers import EVIL, by_fault, faulty_plan, is_alive, trace, wait_until, weights

pytestmark = pytest.mark.slow
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
MORE_SETTINGS = """\
  gpus: 1
  gpu_type: a100
  flags: |
    --exclusive --comment="Bo's table #1"
"""


@pytest.fixture(scope="module")
def cluster():
    """The words that run a command on it."""
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}: apt-get install slurm-wlm munge iproute2")
    if os.geteuid() or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs root, and the right to make a network namespace")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with (
        tempfile.TemporaryDirectory(prefix="slurm-") as folder,  # a socket's path must be short
        subprocess.Popen(["bash", ROOT / "tests" / "one_node_slurm.sh", folder], **pipes) as script,
    ):
        assert script.stdout.readline() == "ready\n", [
            log.read_text("utf-8") for log in Path(folder).glob("*.log")
        ]
        yield ["nsenter", "--net", f"--target={script.pid}", "env", f"SLURM_CONF={folder}/slurm.conf"]


def run(*command):
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=280)


def test_killed_and_requeued_jobs_end_as_an_uninterrupted_one(cluster, tmp_path):
    settings = "slurm: {partition: main, minutes: 10, cpus: 1, memory_gb: 1.5, parallelism: 2, retries: 1}\n"
    plan = faulty_plan(tmp_path, "[time-up, kill, raise, doomed, none]", settings)
    out = tmp_path / "Bo's runs $(id); x"
    done = run(*cluster, *EVIL, "sweep", plan, "--out", out, "--slurm")
    assert (done.returncode, "Finished: 3. Failed: 2." in done.stdout) == (1, True), done
    finished, failed = by_fault(out, "result.json"), by_fault(out, "failure.json")
    for fault in ("kill", "time-up"):
        assert trace(tmp_path, fault)[0] == [0, 1, 2, 3, 2, 3, 4]
        assert same(weights(finished[fault]), weights(finished["none"]))
    assert f"{finished['kill'].name} is submitted again" in done.stderr
    assert finished["time-up"].name not in done.stderr  # Slurm requeued it
    assert "RuntimeError: no luck" in done.stdout
    assert trace(tmp_path, "raise")[0].count(3) == 1
    assert trace(tmp_path, "doomed")[0].count(3) == 2
    assert "ended as FAILED" in (failed["doomed"] / "failure.json").read_text("utf-8")
    assert all(path.is_relative_to(out / ".slurm") for path in out.rglob("*.pkl"))
    assert run(*cluster, "squeue", "--noheader").stdout == ""


def test_stopping_the_sweep_cancels_its_jobs(cluster, tmp_path):
    plan = faulty_plan(tmp_path, "hang", f"seeds: 2\nslurm:\n  parallelism: 1\n{MORE_SETTINGS}")
    command = [*cluster, *EVIL, "sweep", plan, "--out", tmp_path / "runs", "--slurm"]
    with subprocess.Popen(command) as sweep:
        try:
            wait_until(lambda: 3 in trace(tmp_path, "hang")[0])
            second = run(*command)
            granted = run(*cluster, "squeue", "--noheader", "--states=running", "--format=%b|%k").stdout
        finally:
            sweep.send_signal(signal.SIGTERM)
    assert (second.returncode, "are still queued" in second.stderr) == (2, True)
    assert granted.endswith("gpu:a100:1|Bo's table #1\n")
    assert sweep.returncode == 130
    wait_until(lambda: run(*cluster, "squeue", "--noheader").stdout == "", seconds=30)
    assert not any(map(is_alive, trace(tmp_path, "hang")[1]))
    assert trace(tmp_path, "hang", seed=1)[0] == []
    assert len(list(tmp_path.glob("runs/*/checkpoint.safetensors"))) == 1
    assert not by_fault(tmp_path / "runs", "failure.json")


def test_a_setting_that_slurm_refuses_is_the_users_mistake(cluster, tmp_path):
    plan = faulty_plan(tmp_path, "none", "slurm: {partition: absent}\n")
    done = run(*cluster, *EVIL, "sweep", plan, "--out", tmp_path / "runs", "--slurm")
    assert done.returncode == 2
    assert "invalid partition" in done.stderr.lower()
    assert "Traceback" not in done.stderr
