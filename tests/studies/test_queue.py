"""The larger studies' queues, on miniatures."""

import json
import time

import pytest
from helpers import image_folder

from evil_lib.cli import main
from evil_lib.studies import catalogue, full_scale, pacs, settings
from evil_lib.studies.records import Records

SMALL = {"steps": 4, "batch_size": 2, "width": 2, "log_every": 2}


@pytest.fixture
def miniatures(tmp_path, monkeypatch):
    photos = str(image_folder(tmp_path / "photos", domains=settings.PACS_DOMAINS))
    for name, setting in {**settings.LARGER, "PACS": settings.SETTINGS["PACS"]}.items():
        if setting.dataset == "pacs":
            small = setting._replace(dataset=photos).changed({"image_size": 16}, network="small-cnn")
        else:
            few = {"samples": 20, "test_on": "validation"} if "full" in setting.dataset else {}
            small = setting.changed({"digits": "sample", **few})
        monkeypatch.setitem(settings.SETTINGS, name, small.changed(**SMALL))


def made(folder):
    path = folder / "paper.jsonl"
    lines = map(json.loads, path.read_text(encoding="utf-8").splitlines() if path.exists() else [])
    return [(each["setting"], each["config"]["method"], each["config"]["seed"]) for each in lines]


def test_the_papers_queue_stops_in_time_and_goes_on_in_order(miniatures, tmp_path, monkeypatch, capsys):
    out = tmp_path / "records"
    first = next(full_scale.study(Records(out)))
    benchmarks = dict.fromkeys(settings.benchmark_of(run.dataset) for run in first)
    assert [*benchmarks] == ["PACS with ResNet-50", "Full-colored MNIST", "Rotated MNIST", "Colored MNIST"]
    queue = first[:12]
    monkeypatch.setitem(catalogue.STUDIES, "paper", lambda _: iter([queue]))
    wanted = [(run.dataset, run.method, run.options["seed"]) for run in queue]

    with monkeypatch.context() as clock:  # an hour passes with the third record
        now = time.monotonic
        clock.setattr(time, "monotonic", lambda: now() + 3600 * (len(made(out)) >= 3))
        assert main(["study", "paper", "--minutes", "30", "--out", str(out)]) == 0
    assert "Time is up, with 9 of them left" in capsys.readouterr().out
    assert made(out) == wanted[:3]

    assert main(["study", "paper", "--minutes", "30", "--out", str(out)]) == 0
    assert "9 of 12 runs to go" in capsys.readouterr().out
    assert made(out) == wanted


def test_a_run_that_outlasts_the_time_is_stopped(miniatures, tmp_path, monkeypatch):
    (run, *_) = full_scale.runs(settings.PACS_50, "erm")
    monkeypatch.setitem(settings.SETTINGS, run.dataset, settings.SETTINGS[run.dataset].changed(steps=10**7))
    monkeypatch.setitem(catalogue.STUDIES, "paper", lambda _: iter([[run]]))
    started = time.monotonic()
    assert main(["study", "paper", "--minutes", "0.12", "--out", str(tmp_path)]) == 0
    assert time.monotonic() - started < 20
    assert not made(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("study", ["paper", "pacs"])
def test_every_run_of_a_larger_study_trains(miniatures, tmp_path, monkeypatch, study):
    monkeypatch.setattr(pacs, "PERIODS", pacs.PERIODS._replace(candidates=[{"swap_period": 2}]))
    assert main(["study", study, "--out", str(tmp_path)]) == 0
    records = Records(tmp_path)
    assert not records.lacks(run for stage in catalogue.STUDIES[study](records) for run in stage)
