"""A folder of images that is renamed is the same data."""

import shutil
from dataclasses import replace

import pytest
from helpers import image_folder, picture, same

import data_prep
import evil_lib
from evil_lib import InputError
from evil_lib.cli import main
from evil_lib.runs import store
from evil_lib.runs.spec import resolve
from evil_lib.sweeps.running import as_known_under

OPTIONS = {"network": "small-cnn", "steps": 4, "width": 2, "batch_size": 4, "checkpoint_every": 2}


@pytest.fixture
def pets(tmp_path):
    return image_folder(tmp_path / "pets")


@pytest.fixture
def checkpoints(monkeypatch):
    """One entry for each checkpoint written, which every run that trains from its start does."""
    written, write = [], store.write_checkpoint
    monkeypatch.setattr(store, "write_checkpoint", lambda *given: written.append(write(*given)))
    return written


def load(root, **options):
    return data_prep.load(root, image_size=16, **options)


def rename(root):
    return root.rename(root.with_name("animals"))


def compare(root, out, seeds):
    return evil_lib.compare(root, ["erm"], seeds=seeds, out=out, image_size=16, **OPTIONS)


def train(root, out):
    return evil_lib.train(load(root), "erm", out=out, **OPTIONS)


def interrupt_after_a_checkpoint(monkeypatch, call):
    write = store.write_checkpoint

    def write_and_stop(*given):
        write(*given)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "write_checkpoint", write_and_stop)
        call()


@pytest.mark.parametrize("memory_gb", [1, 0])
def test_the_fingerprint_does_not_depend_on_the_folders_name_or_place(pets, tmp_path, memory_gb):
    moved = shutil.copytree(pets, tmp_path / "elsewhere" / "animals")
    assert load(moved, memory_gb=memory_gb).fingerprint() == load(pets).fingerprint()


def test_a_run_of_a_folder_keeps_the_name_that_release_0_1_gave_it(pets):
    data = replace(load(pets, preparation=1), pixel_hash="fixed")
    assert resolve(data, "erm", OPTIONS).name == "erm-seed0-78967445e9"


def test_train_finds_its_finished_run_and_still_refuses_other_data(pets, tmp_path, checkpoints):
    first = train(pets, tmp_path / "run")
    checkpoints.clear()
    animals = rename(pets)
    assert (train(animals, tmp_path / "run").result, checkpoints) == (first.result, [])
    picture(0, 999).save(animals / "home/cat/0.png")
    with pytest.raises(InputError, match="its data was different"):
        train(animals, tmp_path / "run")


@pytest.mark.parametrize("call", [train, lambda root, out: compare(root, out, 1)], ids=["train", "compare"])
def test_a_checkpoint_resumes(pets, tmp_path, monkeypatch, checkpoints, call):
    whole = train(pets, tmp_path / "whole")
    of_one_run = len(checkpoints)
    interrupt_after_a_checkpoint(monkeypatch, lambda: call(pets, tmp_path / "out"))
    call(rename(pets), tmp_path / "out")
    assert len(checkpoints) == 2 * of_one_run
    (result,) = (tmp_path / "out").rglob(store.RESULT)
    assert same(evil_lib.load_run(result.parent).model, whole.model)


def test_compare_trains_only_the_new_seed_and_pools_it_with_the_old(pets, tmp_path):
    compare(pets, out := tmp_path / "out", 2)
    before = {path: path.read_bytes() for path in out.glob(f"*/{store.RESULT}")}
    table = compare(rename(pets), out, 3)
    assert len(list(out.iterdir())) == 3
    assert {path: path.read_bytes() for path in before} == before
    for each in (table, evil_lib.compare(out)):
        assert (list(each.index), list(each.filter(like="seed "))) == (
            ["erm"],
            ["seed 0", "seed 1", "seed 2"],
        )


def test_a_test_domain_without_runs_follows_the_others_and_other_data_does_not(pets, tmp_path):
    compare(pets, out := tmp_path / "out", 1)
    animals, other = rename(pets), image_folder(tmp_path / "birds", classes=("owl", "tit"))
    planned = [load(animals, test_domain="home"), load(animals), load(other)]
    known = as_known_under(out, [resolve(data, "erm", OPTIONS) for data in planned])
    assert [spec.header["config"]["dataset"] for spec in known] == ["pets", "pets", "birds"]


def test_a_sweep_trains_only_what_is_left(pets, tmp_path, capsys):
    compare(pets, out := tmp_path / "out", 2)
    rename(pets)
    plan = (
        f"format: 1\ndatasets: [animals]\nmethods: [erm]\nseeds: 3\noptions: {OPTIONS | {'image_size': 16}}"
    )
    (tmp_path / "plan.yaml").write_text(plan, encoding="utf-8")
    for finished in (2, 3):
        assert main(["sweep", str(tmp_path / "plan.yaml"), "--out", str(out), "--workers", "1"]) == 0
        printed = capsys.readouterr().out
        assert f"Runs: 3. Finished: {finished}." in printed
        assert "animals" not in printed  # the pool and Slurm look for a run by the name that they are given
    assert len(list(out.iterdir())) == 3
    assert list(evil_lib.compare(out).index) == ["erm"]
