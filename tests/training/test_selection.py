"""Model selection, SWAD, and hyperparameter search."""

from dataclasses import replace

import pytest
import torch
from helpers import TINY, same, state, tiny_run, tiny_trainer

import evil_lib
from evil_lib.methods.sam import valley
from evil_lib.runs.spec import resolve
from evil_lib.training.evaluation import accuracy
from evil_lib.training.loop import Trainer

ROUGH = {"lr": 0.05, "schedule": "constant"}  # so that the last step is not the best


@pytest.fixture(scope="module")
def scrambled(coloured):
    return replace(coloured, test=replace(coloured.test, labels=(coloured.test.labels + 1) % 10))


@pytest.mark.parametrize(("selection", "split"), [("validation", "validation"), ("oracle", "test")])
def test_the_best_candidate_is_the_one_returned(coloured, selection, split):
    trainer, seen = tiny_trainer(coloured, "erm", **ROUGH), {}
    for step in range(1, 21):
        trainer.advance()
        seen[accuracy(trainer.network, coloured.splits[split], coloured.scoring), step] = state(
            trainer.network
        )
    run = tiny_run(coloured, "erm", selection=selection, select_every=1, **ROUGH)
    assert (run.result[f"{split}_accuracy"], run.result["selected_step"]) == max(seen)
    assert run.result["selected_step"] < 20
    assert same(run.model, seen[max(seen)])
    assert selection in run.result["selection"]


@pytest.mark.parametrize("method", ["erm", "swad"])
@pytest.mark.parametrize("selection", ["last", "validation"])
def test_test_labels_cannot_sway_an_honest_choice(coloured, scrambled, method, selection):
    first, second = (tiny_run(data, method, selection=selection, **ROUGH) for data in (coloured, scrambled))
    assert same(first.model, second.model)
    assert first.result["selected_step"] == second.result["selected_step"]


def test_they_sway_the_oracle_and_only_its_choice_of_trial(coloured, scrambled):
    def chosen(data, selection):
        options = {key: value for key, value in TINY.items() if key != "lr"}
        return evil_lib.compare(
            data, ["erm"], 1, trials=4, selection=selection, **options
        ).validation_accuracy["erm"]

    assert [
        chosen(coloured, rule) == chosen(scrambled, rule) for rule in ("last", "validation", "oracle")
    ] == [
        True,
        True,
        False,
    ]


def test_the_oracle_uses_the_test_domains_spare_fifth_where_there_is_one(rotated):
    run = tiny_run(rotated, "erm", selection="oracle")
    assert run.result["oracle_accuracy"] == accuracy(
        run.model, rotated.further["ood_validation"], rotated.scoring
    )


@pytest.mark.parametrize("method", ["evil", "sfp", "mrm", "sparseirm", "evil-released"])
def test_a_network_from_before_the_pruning_is_never_selected(coloured, monkeypatch, method):
    falling = iter(range(100, 0, -1))
    monkeypatch.setattr("evil_lib.training.history.accuracy", lambda *_: next(falling))
    run = tiny_run(coloured, method, selection="oracle", select_every=1, log_every=20)
    assert run.result["selected_step"] == run.events.step[0] + 1
    assert run.result["density"] < 0.6


def test_the_best_so_far_survives_an_interruption(coloured, tmp_path, monkeypatch):
    options, advance = (
        {"selection": "validation", "select_every": 1, "checkpoint_every": 1, **ROUGH},
        Trainer.advance,
    )

    def stop_at_the_end(trainer):
        if trainer.step == 19:
            raise KeyboardInterrupt
        advance(trainer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "advance", stop_at_the_end)
        tiny_run(coloured, "erm", out=tmp_path, **options)
    assert same(
        tiny_run(coloured, "erm", out=tmp_path, **options).model, tiny_run(coloured, "erm", **options).model
    )


def test_a_trial_draws_what_is_not_set_and_the_same_for_every_method(coloured):
    def config(method, trial, **options):
        return resolve(coloured, method, {"trial": trial, **options}).header["config"]

    assert (config("irm", 0)["lr"], config("irm", 0)["irm_weight"]) == (0.003, 0.1)
    rates = [config("erm", trial)["lr"] for trial in range(1, 30)]
    assert 0.0006 <= min(rates) < 0.001 < 0.01 < max(rates) <= 0.015
    assert config("irm", 5).items() <= (config("evil+irm", 5) | {"method": "irm"}).items()
    assert config("irm", 5)["lr"] == rates[4]
    assert config("irm", 5)["irm_weight"] != 0.1
    assert config("irm", 5, irm_weight=100)["irm_weight"] == 100
    assert config("evil", 5)["sparsity"] == 0.6


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([5, 4, 3, 2, 1], []),
        ([5, 3, 4, 2, 2.1, 2.2, 2.3], [3, 4, 5, 6]),
        ([2, 1, 1, 1, 1.2, 2, 2, 2, 2, 2, 2, 0.5], [1, 2, 3, 4]),
        ([1, 1, 1, 2, 2, 2, 2, 2, 1.2], list(range(9))),
    ],
)
def test_swads_valley_by_hand(losses, expected):
    assert list(valley(losses, 0.3)) == expected


@pytest.mark.parametrize(
    ("method", "losses", "steps"),
    [
        ("swad", [3, 2, 1, 1, 1, 1.1, 1.2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1], range(5, 21)),
        ("swad", [3, 1] + [1.1] * 18, range(3, 41)),
        ("swad", list(range(20, 0, -1)), range(39, 41)),
        ("evil+swad", [3, 1] + [1.1] * 14, range(11, 41)),
    ],
)
def test_swad_averages_every_step_of_the_valley(coloured, method, losses, steps):
    plain, weights = tiny_trainer(coloured, method.replace("swad", "erm"), steps=40), {}
    averaged = tiny_trainer(coloured, method, steps=40, swad_every=0.05)
    averaged.validation_loss = iter(losses).__next__
    for step in range(1, 41):
        plain.advance()
        averaged.advance()
        weights[step] = torch.nn.utils.parameters_to_vector(plain.network.parameters()).detach()
    network = averaged.network
    expected = torch.stack([weights[step] for step in steps]).mean(0)
    torch.testing.assert_close(torch.nn.utils.parameters_to_vector(network.parameters()), expected)
    assert same(network.featurizer.masks, plain.network.featurizer.masks)
    assert (averaged.events[-1]["first_step"], averaged.events[-1]["last_step"]) == (steps[0], steps[-1])
    block, images = (
        network.featurizer.module.block1,
        [averaged.data.batch(40 + n, 8).images for n in range(4)],
    )
    torch.testing.assert_close(block.after[0].running_mean, block.conv(torch.cat(images)).mean((0, 2, 3)))


def test_no_network_from_before_a_users_pruning_is_selected(coloured, registry):
    @evil_lib.register("late")
    class Late(evil_lib.Sparsifier):  # it does not say when it has settled
        def before_step(self, trainer):
            if trainer.step == 15:
                featurizer = trainer.network.featurizer
                featurizer.set_masks(evil_lib.sparsity.first_masks(featurizer.prunable(), 0.9))

    result = tiny_run(coloured, "late", steps=20, lr=0.02, selection="validation", log_every=2).result
    assert max(result["history"], key=lambda row: row["validation_accuracy"])["step"] <= 15
    assert result["selected_step"] > 15 and result["density"] == pytest.approx(0.1, abs=0.01)
