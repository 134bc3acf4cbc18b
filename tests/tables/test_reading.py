"""A report counts each finished run once, wherever it lies and whoever stored it: we, or DomainBed."""

import json
import math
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


@pytest.mark.parametrize("seed", range(10))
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


def domainbed_run(folder, algorithm, draw, checkpoints, test_envs=(1,), **more):
    """Each checkpoint is the training domains' validation accuracy, and the test domain's in and out."""
    arguments = {
        "algorithm": algorithm,
        "dataset": "PACS",
        "test_envs": test_envs,
        "trial_seed": 0,
        "hparams_seed": draw,
    }
    folder.mkdir(exist_ok=True)
    records = [
        {
            "args": arguments | more,
            "step": step,
            "env0_out_acc": held and held - 0.1,
            "env2_out_acc": held and held + 0.1,
        }
        | {"env1_in_acc": inside, "env1_out_acc": outside}
        for step, (held, inside, outside) in enumerate(checkpoints)
    ]
    with (folder / "results.jsonl").open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return folder / "results.jsonl"


def test_domainbeds_results_by_its_own_rules(tmp_path):
    domainbed_run(tmp_path / "a", "ERM", 0, [(0.8, 0.11, 0.9), (0.5, 0.12, 0.3)])
    domainbed_run(tmp_path / "b", "ERM", 1, [(0.2, 0.13, 0.1), (0.6, 0.14, 0.2)])
    domainbed_run(tmp_path / "c", "ERM", 2, [(0.9, 0.99, 0.9)], test_envs=(1, 2))
    path = domainbed_run(tmp_path / "d", "VREx", 0, [(0.5, 0.2, 0.2)])
    domainbed_run(tmp_path / "e", "Fishr", 0, [(0.5, 0.3, 0.2)])
    chosen = [compare(tmp_path, selection=rule).test_accuracy["erm"] for rule in (None, "last", "oracle")]
    assert chosen == [0.11, 0.14, 0.12]
    assert list(compare(tmp_path).index) == ["erm", "Fishr", "rex"]
    assert "oracle" in render(compare(path, selection="oracle"))
    path.write_text(path.read_text(encoding="utf-8") + '{"args": {"alg', encoding="utf-8")
    assert "cut short" in render(compare(tmp_path))
    path.write_text(path.read_text(encoding="utf-8") + "\n", encoding="utf-8")
    with pytest.raises(InputError, match="line 2, is not JSON"):
        compare(tmp_path)
    path.write_text('{"loss": 1}\n', encoding="utf-8")
    with pytest.raises(InputError, match="not in DomainBed's format"):
        compare(tmp_path)


def test_domainbeds_runs_by_hand_are_told_apart(tmp_path):
    for seed in range(2):
        domainbed_run(tmp_path / f"{seed}", "ERM", 0, [(0.5, seed / 10, 0)], seed=seed)
    domainbed_run(tmp_path / "half", "ERM", 0, [(0.9, 0.9, 0)], holdout_fraction=0.5)
    domainbed_run(tmp_path / "longer", "IRM", 0, [(0.9, 0.9, 0)] * 2, hparams='{"resnet18": true}')
    table = compare(tmp_path)
    assert sorted(table.seeds) == [1, 1, 2]
    assert "the methods differ in: resnet18, steps" in render(table)
    assert "may have been cut short" in render(table)


def seeds_of(table):
    return [row.dropna().to_dict() for _, row in table.filter(like="seed ").iterrows()]


@pytest.mark.parametrize("seeds", [(2021, 2022, 2023), (0, 42, 1234), (20240101, 20240102, 7), (2021,)])
@pytest.mark.parametrize("varied", [["seed"], ["trial_seed"], ["seed", "trial_seed"]])
def test_seeds_that_were_set_by_hand_are_kept_and_paired(tmp_path, seeds, varied):
    for number, seed in enumerate(seeds):
        domainbed_run(
            tmp_path / f"erm{seed}", "ERM", 0, [(0.5, number / 10, 0)], **dict.fromkeys(varied, seed)
        )
    domainbed_run(tmp_path / "irm", "IRM", 0, [(0.5, 0.05, 0)], **dict.fromkeys(varied, seeds[0]))
    table = compare(tmp_path)
    assert seeds_of(table)[0] == {f"seed {seed}": number / 10 for number, seed in enumerate(seeds)}
    assert table.difference["irm"] == 0.05


def test_a_sweeps_hashed_seeds_are_not_seeds(tmp_path):
    for number, (trial_seed, draw) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
        checkpoints = [(0.5 + draw / 10, number / 10, 0)]
        domainbed_run(
            tmp_path / str(number), "ERM", draw, checkpoints, trial_seed=trial_seed, seed=7**9 + number
        )
    domainbed_run(tmp_path / "by hand", "IRM", 0, [(0.5, 0.4, 0)], seed=0)
    assert seeds_of(compare(tmp_path)) == [{"seed 0": 0.1, "seed 1": 0.3}, {"seed 0": 0.4}]


def test_no_run_is_lost_when_both_seeds_are_varied_by_hand(tmp_path):
    for number, (trial_seed, seed) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)]):
        domainbed_run(
            tmp_path / str(number), "ERM", 0, [(0.5, number / 10, 0)], trial_seed=trial_seed, seed=seed
        )
    assert seeds_of(compare(tmp_path)) == [{"seed 0": 0.0, "seed 1": 0.1}, {"seed 0": 0.2, "seed 1": 0.3}]


@pytest.mark.parametrize(("rule", "expected"), [("validation", 0.3), ("last", 0.4), ("oracle", 0.4)])
def test_the_latest_whole_rerun_in_a_file_counts(tmp_path, rule, expected):
    for attempt in ([(0.9, 0.1, 0), (0.8, 0.2, 0)], [(0.6, 0.3, 0), (0.5, 0.4, 0)], [(0.99, 0.5, 0)]):
        domainbed_run(tmp_path, "ERM", 0, attempt)
    table = compare(tmp_path, selection=rule)
    assert table.test_accuracy.tolist() == [expected]
    assert "holds a rerun" in render(table)


@pytest.mark.parametrize("lost", [math.nan, None, math.inf])
def test_what_is_no_number_is_never_selected(tmp_path, lost):
    domainbed_run(tmp_path / "a", "ERM", 0, [(lost, 0.9, 0.9), (lost, 0.9, lost)])
    domainbed_run(tmp_path / "b", "ERM", 1, [(lost, 0.8, 0.8), (0.5, 0.2, 0.1)])
    domainbed_run(tmp_path / "c", "ERM", 2, [(0.1, 0.7, 0.7), (0.9, lost, 0.9)])
    for rule in ("validation", "last", "oracle"):
        table = compare(tmp_path, selection=rule)
        assert table.test_accuracy.tolist() == [0.2]
        assert render(table).count("is left out: its accuracy is NaN or null") == 2
    with pytest.raises(InputError, match=r"no finished run.*NaN or null"):
        compare(tmp_path / "a")


@pytest.mark.parametrize("name", ["test_envs", "trial_seed", "hparams_seed"])
def test_a_null_argument_gets_a_message(tmp_path, name):
    domainbed_run(tmp_path, "ERM", 0, [(0.5, 0.5, 0.5)], **{name: None})
    with pytest.raises(InputError, match="not in DomainBed's format"):
        compare(tmp_path)
