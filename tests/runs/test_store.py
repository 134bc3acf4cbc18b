import json
import runpy
import shutil
import warnings
from dataclasses import replace

import pytest
import torch
from helpers import ROOT, TINY, same, tiny_run

import evil_lib
from evil_lib import InputError, load_run, tables, version
from evil_lib.networks.pretrained import file_hash
from evil_lib.runs import store
from evil_lib.runs.spec import resolve
from evil_lib.training.evaluation import logits_of
from evil_lib.training.loop import Trainer


@pytest.fixture
def steps_taken(monkeypatch, tmp_path):
    """The steps really trained. Setting `stop_at` interrupts before that step, once."""

    class Steps(list):
        stop_at = None

    taken, advance = Steps(), Trainer.advance

    def counted(trainer):
        if trainer.step == taken.stop_at:
            taken.stop_at = None
            raise KeyboardInterrupt
        taken.append(trainer.step)
        advance(trainer)

    monkeypatch.setattr(Trainer, "advance", counted)
    monkeypatch.setenv("EVIL_CACHE", str(tmp_path / "cache"))
    return taken


@pytest.mark.parametrize("method", ["erm", "evil+rex", "sfp"])
def test_a_stored_run_opens_to_the_same_predictions(coloured, tmp_path, method):
    run = tiny_run(coloured, method, out=tmp_path, probes=["losses"])
    loaded = load_run(tmp_path)
    assert (
        loaded.result
        == run.result
        == json.loads((tmp_path / "result.json").read_text(encoding="utf-8"), parse_constant=pytest.fail)
    )
    assert same(loaded.model, run.model)
    hits = loaded.model(coloured.test.inputs).argmax(1) == coloured.test.labels
    assert hits.double().mean() == run.result["test_accuracy"]


@pytest.mark.parametrize("stop_at", [3, 7, 13])
@pytest.mark.parametrize(
    ("method", "options"), [("evil+irm", {}), ("evil+dro+sam", {"optimizer": "sgd"}), ("sfp+rex", {})]
)
def test_an_interrupted_run_resumes_bit_for_bit(coloured, tmp_path, steps_taken, method, options, stop_at):
    options = options | ({"swap_every": 0.2} if "evil" in method else {})
    steps_taken.stop_at = stop_at
    with pytest.raises(KeyboardInterrupt):
        tiny_run(coloured, method, out=tmp_path, checkpoint_every=3, **options)
    steps_taken.clear()
    resumed = tiny_run(coloured, method, out=tmp_path, **options)
    assert steps_taken == list(range(stop_at // 3 * 3, 20))
    whole = tiny_run(coloured, method, **options)
    assert same(resumed.model, whole.model)
    assert resumed.result | {"seconds": 0} == whole.result | {"seconds": 0}
    assert not (tmp_path / store.CHECKPOINT).exists()


def test_the_cache_is_keyed_on_options_data_and_code(coloured, steps_taken, monkeypatch):
    def trains(data=coloured, method="sam", **options):
        steps_taken.clear()
        tiny_run(data, method, cache=True, steps=2, **options)
        return bool(steps_taken)

    assert trains()
    assert not trains(method="SAM+erm", rho="0.05", checkpoint_every=1)
    assert trains(rho=0.1)
    assert trains(replace(coloured, train=replace(coloured.train, labels=coloured.train.labels.flip(0))))
    monkeypatch.setattr(version, "source_hash", lambda: "edited")
    assert trains()


def test_a_run_of_other_code_says_so(coloured, tmp_path, steps_taken, monkeypatch):
    steps_taken.stop_at = 10
    monkeypatch.setattr(version, "source_hash", lambda: "first")
    with pytest.raises(KeyboardInterrupt):
        tiny_run(coloured, "erm", out=tmp_path, checkpoint_every=5)
    monkeypatch.setattr(version, "source_hash", lambda: "second")
    with pytest.warns(UserWarning, match="began with other code"):
        made_by = tiny_run(coloured, "erm", out=tmp_path).result["provenance"]
    assert [made_by["resumed_from"][0]["source"], made_by["source"]] == ["first", "second"]
    monkeypatch.setattr(version, "source_hash", lambda: "third")
    with pytest.warns(UserWarning, match="Other code trained"):
        tiny_run(coloured, "erm", out=tmp_path)


def test_the_source_hash_is_of_the_training_code_as_it_was_imported(tmp_path):
    for package in ("evil_lib", "data_prep"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))

    def imported():
        return runpy.run_path(tmp_path / "evil_lib/version.py")["source_hash"]

    start, before_the_edit = imported()(), imported()
    (tmp_path / "evil_lib/plots/style.py").write_text("", encoding="utf-8")
    assert imported()() == start
    (tmp_path / "evil_lib/training/loop.py").write_text("", encoding="utf-8")
    assert len({start, imported()(), before_the_edit()}) == 3


@pytest.mark.parametrize("finished", [True, False])
def test_a_folder_refuses_another_run_and_keeps_its_own(coloured, tmp_path, steps_taken, finished):
    if finished:
        tiny_run(coloured, "erm", out=tmp_path)
    else:
        steps_taken.stop_at = 10
        with pytest.raises(KeyboardInterrupt):
            tiny_run(coloured, "erm", out=tmp_path, checkpoint_every=5)
    files = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    with pytest.raises(InputError, match="seed is 0 there, not 1"):
        tiny_run(coloured, "erm", out=tmp_path, seed=1)
    with pytest.raises(InputError, match="its data was different"):
        tiny_run(replace(coloured, train=coloured.train[1:]), "erm", out=tmp_path)
    assert files == {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}


@pytest.mark.parametrize("name", [store.RESULT, store.MODEL])
def test_somebody_elses_file_is_never_overwritten(coloured, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}', encoding="utf-8")
    with pytest.raises(InputError, match=f"{name} is damaged or is not ours"):
        tiny_run(coloured, "erm", out=tmp_path)
    assert (tmp_path / name).read_text(encoding="utf-8") == '{"mine": 1}'


@pytest.mark.parametrize("name", [store.RESULT, store.MODEL])
def test_a_damaged_cache_entry_is_trained_again(coloured, tmp_path, steps_taken, name):
    first = tiny_run(coloured, "erm", cache=True)
    (path,) = tmp_path.rglob(name)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.warns(UserWarning, match=f"{name} is damaged"):
        assert same(tiny_run(coloured, "erm", cache=True).model, first.model)


def test_a_cache_entry_that_another_process_has_mended_is_kept(coloured, tmp_path, steps_taken, monkeypatch):
    first = tiny_run(coloured, "erm", cache=True)
    (path,) = tmp_path.rglob(store.MODEL)
    whole, before, locked = path.read_bytes(), len(steps_taken), store.locked
    path.write_bytes(whole[:100])

    def lock_after_another_process(folder, wait):
        path.write_bytes(whole)
        return locked(folder, wait)

    monkeypatch.setattr(store, "locked", lock_after_another_process)
    with pytest.warns(UserWarning, match="is damaged"):
        assert same(tiny_run(coloured, "erm", cache=True).model, first.model)
    assert len(steps_taken) == before > 0


def test_a_newer_format_and_a_busy_folder_are_refused(coloured, tmp_path):
    with store.locked(tmp_path, wait=False), pytest.raises(InputError, match="Another process"):
        tiny_run(coloured, "erm", out=tmp_path)
    (tmp_path / store.RESULT).write_text('{"format": 99}', encoding="utf-8")
    with pytest.raises(InputError, match="format 99"):
        load_run(tmp_path)


@pytest.mark.parametrize("method", ["evil", "sfp", "sfp-wrn", "mrm"])
def test_runs_stored_in_format_1_still_open(coloured, method):
    """These folders stand for what users have stored. Never regenerate them."""
    run = load_run(ROOT / "tests" / "stored" / "format-1" / method)
    hits = logits_of(run.model, coloured.test).argmax(1) == coloured.test.labels
    assert hits.double().mean() == pytest.approx(run.result["test_accuracy"], abs=0.006)
    assert run.model.featurizer.density() == run.result["density"] < 1
    assert (len(run.history), run.events.event[0]) == (10, "prune")


def test_flags_stored_in_format_1_still_open(coloured):
    run = load_run(ROOT / "tests/stored/format-1/rebalance")
    assert list(run.flags) == ["chance", "guess", "row", "trust"]
    assert len(run.flags) == round(run.result["flagged_share"] * len(coloured.train)) > 0
    assert (run.flags.guess != coloured.train.labels.numpy()[run.flags.row]).all()


def test_a_checkpoint_in_format_1_still_resumes(coloured, tmp_path, steps_taken):
    shutil.copytree(ROOT / "tests/stored/format-1/unfinished", tmp_path / "run")
    with warnings.catch_warnings(action="ignore"):  # it began with other code
        run = tiny_run(coloured, "evil+dro", out=tmp_path / "run", width=2, selection="validation")
    assert (len(steps_taken), len(run.history), run.result["density"]) == (10, 10, pytest.approx(0.4))


def test_a_runs_folder_keeps_its_name_from_version_to_version(coloured):
    """Or a sweep would repeat its finished runs after an upgrade."""
    data = replace(coloured, pixel_hash="fixed")  # rounding in the pixels may differ between machines
    options = {"seed": 2, "sparsity": 0.8, "rex_weight": 10}
    assert resolve(data, "evil+rex", options).name == "evil+rex-seed2-3580a87646"


def test_compare_pairs_by_seed(coloured):
    from scipy.stats import ttest_rel

    table = evil_lib.compare(coloured, ["erm", "EVIL-SAM"], seeds=[3, 4, 5], rho=0.1, **TINY)
    erm = [tiny_run(coloured, "erm", seed=seed, cache=True) for seed in (3, 4, 5)]
    evil = [tiny_run(coloured, "evil+sam", seed=seed, rho=0.1, cache=True) for seed in (3, 4, 5)]
    base, other = (torch.tensor([run.result["test_accuracy"] for run in runs]) for runs in (erm, evil))
    row = table.loc["evil+sam"]
    assert row.difference == pytest.approx(float((other - base).mean()), abs=1e-6)
    assert [row.difference_low, row.difference_high] == pytest.approx(
        list(ttest_rel(other, base).confidence_interval()), abs=1e-6
    )
    assert tables.summarise(tables.scores(erm + evil[::-1])).difference_low.tolist() == pytest.approx(
        table.difference_low.tolist()
    )


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        (["erm", "evil"], {"sparsity": 2}, "sparsity must be"),
        (["erm", "evil"], {"eta": 2}, "Unknown option 'eta'"),
        (["erm", "ERM"], {}, "different methods"),
        ("erm", {}, "list of different methods"),
        (["erm"], {"seeds": [1, 1]}, "different seeds"),
    ],
)
def test_compare_finds_mistakes_before_training(coloured, steps_taken, methods, options, message):
    with pytest.raises(InputError, match=message):
        evil_lib.compare(coloured, methods, **options)
    assert not steps_taken


def test_an_unknown_users_folder_is_a_mistake_and_not_a_crash():
    place = "~no-such-user/run"
    with pytest.raises(InputError, match="holds no finished run"):
        load_run(place)
    with pytest.raises(InputError, match="There is no folder"):
        evil_lib.compare(place)
    with pytest.raises(InputError, match="Cannot read the weights"):
        file_hash(place)
