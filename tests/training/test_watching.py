"""What a user sees of a run while it trains."""

import re

import pytest
from helpers import same, tiny_run

from evil_lib import InputError


def test_on_log_gets_each_row_once_whether_the_run_is_trained_resumed_or_reused(coloured, tmp_path):
    live, resumed, reused = [], [], []
    whole = tiny_run(coloured, "evil", log_every=5, on_log=live.append)
    assert live == whole.result["history"] and [row["step"] for row in live] == [5, 10, 15, 20]

    def fail_half_way(row):
        if row.pop("step") == 10:
            raise ZeroDivisionError

    stored = {"log_every": 5, "checkpoint_every": 10, "out": tmp_path}
    with pytest.raises(ZeroDivisionError):
        tiny_run(coloured, "evil", on_log=fail_half_way, **stored)
    assert same(tiny_run(coloured, "evil", on_log=resumed.append, **stored).model, whole.model)
    tiny_run(coloured, "evil", on_log=reused.append, **stored)
    assert resumed == reused == live


def test_on_log_must_be_a_function(coloured):
    with pytest.raises(InputError, match="on_log takes a function"):
        tiny_run(coloured, "erm", on_log="tensorboard")


def test_a_log_has_the_latest_loss_and_validation_accuracy(coloured, monkeypatch, capsys):
    monkeypatch.setenv("EVIL_PROGRESS", "log")
    row = tiny_run(coloured, "erm", log_every=10).result["history"][0]
    news = f"loss {row['loss']:.3f}, validation {row['validation_accuracy']:.1%}"
    lines = capsys.readouterr().err.splitlines()
    assert lines[1:3] == ["erm, seed 0: step 8 of 20", f"erm, seed 0: step 12 of 20, {news}"]


@pytest.mark.parametrize("ending", ["pass", "raise KeyError"])
def test_a_bar_in_jupyter_is_plain_text_and_leaves_nothing_behind(ending, monkeypatch):
    from jupyter_client.manager import run_kernel

    monkeypatch.setenv("EVIL_PROGRESS", "bar")
    cell = f"""import time
from data_prep.support.progress import track
def work():
    for step in track("erm", 0, 3, news=lambda: "loss 0.5"):
        time.sleep(0.11)
        if step == 2: {ending}
work()"""
    messages = []
    with run_kernel() as client:
        client.execute_interactive(cell, output_hook=messages.append, timeout=120)
    shown = [each["content"]["data"] for each in messages if each["msg_type"].endswith("display_data")]
    assert any(re.search(r"2/3 .*loss 0.5", each.get("text/plain", "")) for each in shown)
    assert shown[-1] == {}
    kinds = [each["msg_type"] for each in messages]
    assert kinds.count("display_data") == 1 and not {"stream", "comm_open"} & set(kinds)
