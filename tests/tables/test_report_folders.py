"""A report counts each finished run once, wherever it lies and whenever it was stored."""

import json
import os
import random
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import ROOT

from evil_lib import InputError, compare, render

RELEASED = (ROOT / "tests/stored/format-1/evil/result.json").read_bytes()


def store(folder, seed=0, test=0.5, without=(), fingerprint=None, **config):
    record = json.loads(RELEASED) | {"test_accuracy": test}
    record["config"] |= {"seed": seed, **config}
    record["data"]["options"] += [name for name in ("label_noise", "test_domain") if name in config]
    record["data"]["fingerprint"] = fingerprint or record["data"]["fingerprint"]
    for name in without:
        del record["config"][name]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "result.json").write_text(json.dumps(record), encoding="utf-8")
    return folder


def counted(table):
    return sorted(table.filter(like="seed ").stack().dropna())


@pytest.mark.parametrize("seed", range(25))
def test_every_finished_run_counts_once_however_runs_lie(tmp_path, seed):
    draw, top, elsewhere = random.Random(seed), tmp_path / "runs", tmp_path / "elsewhere"
    top.mkdir()
    store(tmp_path / "another study", seed=99, test=0.999)
    kinds = [
        {"method": method, "seed": number, "steps": steps, "sparsity": sparsity}
        for method in ("erm", "evil", "mine")
        for number in (0, 1, 2021)
        for steps in (10, 20)
        for sparsity in (0.2, 0.8)
    ]
    runs = {number / 100: kind for number, kind in enumerate(draw.sample(kinds, draw.randint(1, 15)))}
    folders, unfinished = [top], 0
    for accuracy, kind in runs.items():
        place = draw.choice(folders) / draw.choice(["", "a b", "猫/deep"]) / f"run {accuracy}"
        place.parent.mkdir(parents=True, exist_ok=True)
        if draw.random() < 0.4:
            place.symlink_to(store(elsewhere / place.name, test=accuracy, **kind))
        else:
            store(place, test=accuracy, **kind)
        folders.append(place)  # so a later run may lie inside this one
        extra = draw.choice(folders) / f"extra {accuracy}"
        match draw.randrange(7):
            case 0:
                extra.symlink_to(draw.choice([*folders, tmp_path]))
            case 1:
                extra.symlink_to(extra)
            case 2:
                extra.mkdir()
                draw.choice([shutil.copy, os.symlink, os.link])(place / "result.json", extra / "result.json")
            case 3:
                extra.mkdir()
                (extra / ".lock").touch()
                unfinished += 1
    table = compare(top)
    assert counted(table) == sorted(runs)
    assert table.seeds.sum() == len(runs)
    assert (f"Unfinished runs, which are left out: {unfinished}." in table.attrs["notes"]) == (unfinished > 0)


def test_broken_links_and_loops_are_named(tmp_path):
    store(tmp_path / "run")
    (tmp_path / "moved").symlink_to(tmp_path / "gone")
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    notes = " ".join(compare(tmp_path).attrs["notes"])
    assert "Unreadable files and folders, which are left out: 2." in notes
    assert "moved: No such file" in notes
    with pytest.raises(InputError, match=r"Cannot read .*loop: Too many levels"):
        compare(tmp_path / "loop")


@contextmanager
def as_an_ordinary_user():
    before = os.geteuid()
    os.seteuid(before or 65534)
    try:
        yield
    finally:
        os.seteuid(before)


@pytest.mark.parametrize(("closed", "mode"), [("b", 0o000), ("b", 0o444), ("b/result.json", 0o000)])
def test_a_run_without_permission_is_named(closed, mode):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        top = Path(name)
        store(top / "a", seed=0, test=0.1)
        (store(top / "b", seed=1, test=0.2) / ".lock").touch()
        assert counted(compare(top)) == [0.1, 0.2]
        for path in (top, *top.rglob("*")):
            path.chmod(mode if path == top / closed else 0o755)
        with as_an_ordinary_user():
            table = compare(top)
            for alone in ("b", "b/result.json"):
                with pytest.raises(InputError, match="Permission denied"):
                    compare(top / alone)
    assert counted(table) == [0.1]
    assert "left out: 1.\nCannot read" in render(table)
    assert "Unfinished" not in render(table)


@pytest.mark.parametrize(
    ("method", "newer"),
    [("evil", "alpha"), ("evil", "precision"), ("evil+mine", "alpha"), ("mine", "schedule")],
)
def test_a_run_from_before_an_option_shares_the_row_of_its_default(tmp_path, method, newer):
    store(tmp_path / "old", 0, method=method, without=[newer])
    store(tmp_path / "new", 1, method=method)
    assert compare(tmp_path).seeds.to_dict() == {method: 2}


def test_it_does_not_share_the_row_of_another_value(tmp_path):
    store(tmp_path / "old", 0, without=["alpha"])
    store(tmp_path / "new", 1)
    store(tmp_path / "other", 2, alpha=0.5)
    assert compare(tmp_path).seeds.to_dict() == {"evil (alpha=0.2)": 2, "evil (alpha=0.5)": 1}


def test_the_same_holds_for_an_option_of_the_data(tmp_path):
    store(tmp_path / "old", 0)
    store(tmp_path / "new", 1, label_noise=0.0)
    assert compare(tmp_path).seeds.to_dict() == {"evil": 2}


def test_a_renamed_folders_runs_stay_together_and_other_data_apart(tmp_path):
    on = {domain: {"test_domain": domain, "fingerprint": domain * 6} for domain in "ab"}
    store(tmp_path / "0", test=0.5, dataset="pets", method="erm", **on["a"])
    store(tmp_path / "1", test=0.6, dataset="animals", **on["a"])
    store(tmp_path / "2", test=0.3, dataset="animals", method="erm", **on["b"])
    store(tmp_path / "3", test=0.6, dataset="animals", **on["b"])
    store(tmp_path / "4", test=0.9, dataset="cars", fingerprint="cccccc")
    gains = compare(tmp_path).difference.xs("evil", level="method").to_dict()
    named = {
        f"animals = pets (test_domain={at})": gain
        for at, gain in (("a", 0.1), ("b", 0.3), ("average of 2", 0.2))
    }
    assert gains == pytest.approx(named | {"cars": 0})


def test_an_average_says_which_seeds_it_leaves_out(tmp_path):
    for number, (seed, domain) in enumerate([(0, "a"), (0, "b"), (1, "b")]):
        store(tmp_path / str(number), seed, number / 10, test_domain=domain)
    table = compare(tmp_path)
    assert table.test_accuracy.tolist() == pytest.approx([0, 0.15, 0.05])
    assert "leaves out the seeds of evil that lack a test domain" in render(table)


def test_runs_with_one_validation_score_and_other_results_get_a_note(tmp_path):
    store(tmp_path / "a", test=0.1)
    store(tmp_path / "b", test=0.2)
    assert "other results. The first counts." in render(compare(tmp_path))


@pytest.mark.parametrize("lost", ["seed", "dataset", "paint"])
def test_a_record_without_what_a_report_needs_is_named(tmp_path, lost):
    store(tmp_path / "run", without=[lost])
    with pytest.raises(InputError, match=rf"run/result.json is damaged: it has no usable '{lost}'"):
        compare(tmp_path, selection="last")
