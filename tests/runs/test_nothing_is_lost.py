"""Kills, interruptions, a full disk, damaged checkpoints, and two processes that want one run."""

import errno
import multiprocessing
import os
import signal
import time
from pathlib import Path

import pytest
from helpers import same, tiny_run

import evil_lib
from evil_lib import InputError
from evil_lib.runs import store
from evil_lib.runs.conformance import stripes
from evil_lib.training.loop import Trainer

DATA = stripes(16)
STATEFUL = {"method": "mrm+dann+swad", "checkpoint_every": 3, "steps": 10}
WRITES = 5  # three checkpoints, the model and the result


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")  # pays for the imports once
    context.set_forkserver_preload(["evil_lib", "torch._dynamo"])
    return context


@pytest.fixture(scope="module")
def whole():
    return tiny_run(DATA, **STATEFUL)


@pytest.fixture
def steps(monkeypatch):
    taken, advance = [], Trainer.advance
    monkeypatch.setattr(Trainer, "advance", lambda trainer: taken.append(trainer.step) or advance(trainer))
    return taken


def assert_finishes_as(whole, folder):
    run = tiny_run(DATA, out=folder, **STATEFUL)
    assert same(run.model, whole.model)
    assert run.result | {"seconds": 0} == whole.result | {"seconds": 0}


def signalled(folder, owner, function, call, number):
    """In a child: train, and get a signal just before the `call`-th call of `function`."""
    real, calls = getattr(owner, function), []

    def counted(*arguments):
        calls.append(1)
        if len(calls) == call:
            os.kill(os.getpid(), number)
        return real(*arguments)

    setattr(owner, function, counted)
    tiny_run(DATA, out=folder, **STATEFUL)


def finish(process):
    process.start()
    process.join(120)
    return process.exitcode


@pytest.mark.parametrize(
    ("owner", "function", "call"),
    [(Trainer, "advance", 5), *((Path, "replace", call) for call in range(1, WRITES + 3))],
)
def test_a_kill_in_a_step_or_at_any_point_of_a_write(processes, whole, tmp_path, owner, function, call):
    process = processes.Process(target=signalled, args=(tmp_path, owner, function, call, signal.SIGKILL))
    assert finish(process) == -signal.SIGKILL
    assert_finishes_as(whole, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} - {store.LOCK} == {store.MODEL, store.RESULT}


def test_a_termination_stores_the_step_that_it_came_in(processes, whole, tmp_path, steps):
    process = processes.Process(target=signalled, args=(tmp_path, Trainer, "advance", 5, signal.SIGTERM))
    assert finish(process) == -signal.SIGTERM
    assert_finishes_as(whole, tmp_path)
    assert steps == list(range(5, 10))


@pytest.mark.parametrize(("presses", "resumes_at"), [(1, 5), (2, 3)])
def test_ctrl_c_stores_its_step_and_a_second_one_stops_at_once(whole, tmp_path, steps, presses, resumes_at):
    advance, handler = Trainer.advance, signal.signal(signal.SIGINT, signal.default_int_handler)

    def pressing(trainer):
        for _ in range(presses * (trainer.step == 4)):
            signal.raise_signal(signal.SIGINT)
        advance(trainer)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", pressing)
        tiny_run(DATA, out=tmp_path, **STATEFUL)
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    steps.clear()
    assert_finishes_as(whole, tmp_path)
    assert steps[0] == resumes_at


def test_jupyters_stop_button_keeps_the_progress(tmp_path, monkeypatch):
    from jupyter_client.manager import start_new_kernel

    monkeypatch.setenv("EVIL_CACHE", str(tmp_path))
    manager, client = start_new_kernel()
    try:
        data = "from evil_lib.runs.conformance import stripes; import evil_lib"
        client.execute(f"{data}\nevil_lib.train(stripes(16), steps=10**6, width=2, checkpoint_every=7)")
        deadline = time.monotonic() + 120
        while not list(tmp_path.rglob(store.PREVIOUS)) and time.monotonic() < deadline:
            time.sleep(0.05)
        manager.interrupt_kernel()
        while (answer := client.get_shell_msg(timeout=60))["msg_type"] != "execute_reply":
            pass
        assert answer["content"]["ename"] == "KeyboardInterrupt"
        # The traceback's frames still hold the trainer, and with it the step that it had reached.
        frames = "import sys, traceback; frames = [f for f, _ in traceback.walk_tb(sys.last_traceback)]"
        step = {"step": "next(f.f_locals['first'].step for f in frames if 'loops' in f.f_locals)"}
        time.sleep(0.5)  # the kernel drops requests that come straight after an error
        reply = client.execute_interactive(frames, user_expressions=step, timeout=60)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    tensors, _ = store.read_tensors(next(tmp_path.rglob(store.CHECKPOINT)))
    assert len(tensors["trainer:losses"]) == int(
        reply["content"]["user_expressions"]["step"]["data"]["text/plain"]
    )


def stop_with_a_full_disk(folder, at_write):
    writes = []

    def fsync(_):
        writes.append(1)
        if len(writes) >= at_write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="No space left on device"):
        patch.setattr(os, "fsync", fsync)
        tiny_run(DATA, out=folder, **STATEFUL)


@pytest.mark.parametrize("write", range(1, WRITES + 1))
def test_a_full_disk_is_named_and_spoils_nothing(whole, tmp_path, steps, write):
    stop_with_a_full_disk(tmp_path, write)
    assert not list(tmp_path.glob(".*.partial"))
    steps.clear()
    assert_finishes_as(whole, tmp_path)
    assert steps[0] == min(9, 3 * (write - 1))


DAMAGE = {
    "cut": lambda content: content[: len(content) // 2],
    "one bit of a weight": lambda content: content[:-2000] + bytes([content[-2000] ^ 1]) + content[-1999:],
    "its record": lambda content: content.replace(b"search_at", b"search_it"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("names", "resumes_at"), [([store.CHECKPOINT], 6), ([store.CHECKPOINT, store.PREVIOUS], 0)]
)
def test_a_damaged_checkpoint_is_set_aside(whole, tmp_path, steps, damage, names, resumes_at):
    stop_with_a_full_disk(tmp_path, 4)
    for name in names:
        (tmp_path / name).write_bytes(DAMAGE[damage]((tmp_path / name).read_bytes()))
    steps.clear()
    with pytest.warns(UserWarning, match="is damaged"):
        assert_finishes_as(whole, tmp_path)
    assert (steps[0], len(list(tmp_path.glob("*.damaged")))) == (resumes_at, len(names))


def test_a_damaged_model_is_not_opened(tmp_path):
    tiny_run(DATA, out=tmp_path, **STATEFUL)
    (tmp_path / store.MODEL).write_bytes(DAMAGE["one bit of a weight"]((tmp_path / store.MODEL).read_bytes()))
    with pytest.raises(InputError, match="checksum is wrong"):
        evil_lib.load_run(tmp_path)


def racing(cache, barrier, outcomes):
    os.environ["EVIL_CACHE"] = str(cache)
    barrier.wait()
    outcomes.put(tiny_run(DATA, cache=True, **STATEFUL).result["seconds"])


def test_of_two_processes_one_trains_and_the_other_gets_its_run(processes, tmp_path):
    barrier, outcomes = processes.Barrier(2), processes.Queue()
    rivals = [processes.Process(target=racing, args=(tmp_path, barrier, outcomes)) for _ in range(2)]
    for rival in rivals:
        rival.start()
    assert outcomes.get(timeout=120) == outcomes.get(timeout=120)
    for rival in rivals:
        rival.join()
