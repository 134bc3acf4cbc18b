import json
import os
import signal
import subprocess
import time
from concurrent.futures import wait
from threading import Thread
from types import SimpleNamespace

import psutil
import pytest
import torch
from helpers import TINY, same
from sweep_helpers import EVIL, by_fault, faulty_plan, is_alive, trace, wait_until, weights

from evil_lib import InputError, compare
from evil_lib.cli import main
from evil_lib.sweeps import pool
from evil_lib.sweeps.command import list_specs
from evil_lib.sweeps.compare import run_all
from evil_lib.sweeps.plan import read_plan
from evil_lib.sweeps.running import Loader, attempt

pytestmark = pytest.mark.usefixtures("registry")


def test_failures_stop_no_other_run_and_are_tried_again(tmp_path, capsys, monkeypatch):
    plan, out = faulty_plan(tmp_path, "[raise, none, kill]"), tmp_path / "runs"
    command = ["sweep", str(plan), "--out", str(out)]
    monkeypatch.setattr(pool, "usable_gpus", list)
    assert main(command) == 1
    said, failed = capsys.readouterr().out, by_fault(out, "failure.json")
    assert "[1/3] FAILED evil+faulty on pets fault=raise" in said
    assert "Finished: 1. Failed: 2." in said
    record = json.loads((failed["raise"] / "failure.json").read_text("utf-8"))
    assert (record["format"], record["error"]) == (1, "RuntimeError: no luck")
    assert "mine.py" in record["traceback"]
    assert len(trace(tmp_path, "raise")[1] | trace(tmp_path, "none")[1] | trace(tmp_path, "kill")[1]) == 1
    notes = " ".join(compare(out).attrs["notes"])
    assert "Failed runs, which are left out: 2." in notes
    assert f"{failed['kill'].name} failed: Its worker ended with SIGKILL(-9). It may have run out" in notes
    assert "Unfinished" not in notes

    for fault in failed:  # as if the extra seed's faults were over
        (tmp_path / f"{fault}-1.trace").write_text("3 0\n", "utf-8")
    faulty_plan(tmp_path, "[raise, kill, none]", "seeds: 2\n")
    assert main(command) == 0
    said = capsys.readouterr().out
    assert "Runs: 6. Finished: 1. Failed, to be tried again: 2. To do: 3." in said
    assert "Finished: 6. Failed: 0." in said
    assert trace(tmp_path, "none")[0] == [0, 1, 2, 3, 4]
    (uninterrupted,) = (path for path in out.glob("*seed0*") if path not in failed.values())
    for fault, folder in failed.items():
        assert trace(tmp_path, fault)[0] == [0, 1, 2, 3, 2, 3, 4]
        assert same(weights(folder), weights(uninterrupted))
        assert not (folder / "failure.json").exists()
    assert not any(map(is_alive, trace(tmp_path, "none", seed=1)[1]))


def test_sigterm_stops_the_workers_and_keeps_the_checkpoint(tmp_path):
    plan, out = faulty_plan(tmp_path, "hang"), tmp_path / "runs"

    def terminate_midway():
        wait_until(lambda: 3 in trace(tmp_path, "hang")[0])
        os.kill(os.getpid(), signal.SIGTERM)

    Thread(target=terminate_midway, daemon=True).start()
    assert main(["sweep", str(plan), "--out", str(out)]) == 130
    assert not any(map(is_alive, trace(tmp_path, "hang")[1]))
    assert [path.name for path in out.glob("*/[!.]*")] == ["checkpoint.safetensors"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_sweep_that_is_cut_off_stores_its_step_and_leaves_no_worker(tmp_path, number):
    plan, out = faulty_plan(tmp_path, "slow"), tmp_path / "runs"
    plan.write_text(plan.read_text("utf-8").replace("checkpoint_every: 2", "checkpoint_every: 100"), "utf-8")
    with subprocess.Popen([*EVIL, "sweep", plan, "--out", out], process_group=0) as sweep:
        try:
            wait_until(lambda: 3 in trace(tmp_path, "slow")[0])
        finally:
            os.killpg(sweep.pid, number)  # as a terminal does
    assert sweep.returncode == (-9 if number == signal.SIGKILL else 130)
    (worker,) = trace(tmp_path, "slow")[1]
    wait_until(lambda: not is_alive(worker), seconds=20)
    assert not by_fault(out, "failure.json")
    assert main(["sweep", str(plan), "--out", str(out)]) == 0
    assert trace(tmp_path, "slow")[0] == [0, 1, 2, 3, 4]


def test_a_sweep_and_compare_share_their_runs(tmp_path, capsys, monkeypatch):
    plan, out = faulty_plan(tmp_path, "none", "seeds: 2\ntrials: 2\n"), tmp_path / "runs"
    read_plan(plan)
    options = {"network": "small-cnn", "image_size": 16, "steps": 5, "width": 2, "batch_size": 4}
    compare(tmp_path / "pets", ["evil+faulty"], 2, trials=2, out=out, **options)
    for path in out.glob("*/model.safetensors"):
        path.unlink()  # skipping must not need them
    capsys.readouterr()
    monkeypatch.setattr("evil_lib.version.source_hash", lambda: "edited")
    assert main(["sweep", str(plan), "--out", str(out)]) == 0
    assert capsys.readouterr().out == "Runs: 4. Finished: 4. Failed, to be tried again: 0. To do: 0.\n"


def test_a_run_that_fails_in_this_process_is_recorded_too(coloured, tmp_path):
    with pytest.raises(InputError, match="diverged"):
        list(run_all(coloured, ["erm"], 1, out=tmp_path, **TINY | {"lr": 1e30}))
    with pytest.raises(InputError, match=r"no finished run.*erm-seed0-\w+ failed: Training diverged"):
        compare(tmp_path)
    next(tmp_path.glob("*/failure.json")).write_text("{", "utf-8")
    with pytest.raises(InputError, match=r"left out: 1.*failure.json is damaged"):
        compare(tmp_path)


def test_code_edited_during_a_sweep_is_not_stored_under_the_old_name(tmp_path):
    plan = read_plan(faulty_plan(tmp_path, "none"))
    (spec,) = list_specs(plan, Loader())
    code = tmp_path / "mine.py"
    code.write_text(code.read_text("utf-8").replace("no luck", "edited"), "utf-8")
    assert "not what it was" in attempt(spec, tmp_path / "runs", plan.code)
    assert [path.name for path in tmp_path.glob("runs/*/*")] == ["failure.json"]


def test_threads_and_gpus_are_shared_out(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(pool, "usable_gpus", list)
    assert pool.share_out(None) == [pool.Allotment(8, None)]
    assert pool.share_out(9) == [pool.Allotment(1, None)] * 9
    monkeypatch.setattr(pool, "usable_gpus", lambda: [0, 1])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert pool.share_out(None) == [pool.Allotment(4, "0"), pool.Allotment(4, "1")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-ab")
    assert [share.gpu for share in pool.share_out(3)] == ["5", "GPU-ab", "5"]


def test_gpus_that_the_driver_cannot_open_are_not_shared_out(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [share.gpu for share in pool.share_out(None)] == [None]


def stand_in_runs(monkeypatch, attempt, count):
    """Runs that call `attempt`, a local function, in workers that need not import torch."""

    class Named(str):
        name, header = property(str), {"config": {}}

    monkeypatch.setattr(pool, "attempt", attempt)
    monkeypatch.setattr(pool, "_start", lambda *_: None)
    return [Named(number) for number in range(count)]


def test_the_pool_is_bounded_and_each_worker_sees_its_own_gpu(tmp_path, monkeypatch):
    def attempt(name, folder, *_):
        """Waits until both GPUs have had two processes, so they must run at once."""
        log = folder / os.environ["CUDA_VISIBLE_DEVICES"]
        earlier = {int(line.split()[0]) for line in log.read_text("utf-8").splitlines()} - {os.getpid()}
        assert not any(map(psutil.pid_exists, earlier))
        with log.open("a", encoding="utf-8") as file:
            print(os.getpid(), os.environ["OMP_NUM_THREADS"], file=file)
        while name not in "01" and any(
            len((folder / gpu).read_text("utf-8").splitlines()) < 2 for gpu in "57"
        ):
            time.sleep(0.01)
        if name == "1":
            os._exit(3)
        return "no memory" if name == "0" else None

    specs, ended = stand_in_runs(monkeypatch, attempt, 10), {}
    for gpu in "57":
        (tmp_path / gpu).touch()
    pool.run_on_pool(
        specs, tmp_path, None, [pool.Allotment(3, "5"), pool.Allotment(3, "7")], ended.__setitem__
    )
    failures = {"0": "no memory", "1": "Its worker ended with EXIT(3)."}
    assert ended == {spec: failures.get(spec) for spec in specs}
    seen = [set((tmp_path / gpu).read_text("utf-8").splitlines()) for gpu in "57"]
    assert [len(processes) for processes in seen] == [2, 2]  # each was replaced once, and then reused
    for process, threads in map(str.split, seen[0] | seen[1]):
        assert (is_alive(process), threads) == (False, "3")


def test_a_worker_that_dies_between_two_runs_fails_neither(tmp_path, monkeypatch):
    def attempt(name, folder, *_):
        (folder / name).write_text(str(os.getpid()), "utf-8")

    def wait_and_kill(busy, *limit, **settings):
        ended = wait(busy, *limit, **settings)
        for spec, _, worker in busy.values():
            if spec == "0":
                os.kill(int((tmp_path / spec).read_text("utf-8")), signal.SIGKILL)
                wait_until(lambda worker=worker: worker._flags.broken)
        return ended

    specs, ended = stand_in_runs(monkeypatch, attempt, 2), {}
    monkeypatch.setattr(pool, "wait", wait_and_kill)
    pool.run_on_pool(specs, tmp_path, None, [pool.Allotment(1, None)], ended.__setitem__)
    assert ended == {"0": None, "1": None}


def test_more_workers_than_the_memory_holds_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8e9))
    with pytest.raises(InputError, match=r"memory for 100 workers\. Lower --workers"):
        pool.run_on_pool([None] * 100, tmp_path, None, pool.share_out(100), print)
