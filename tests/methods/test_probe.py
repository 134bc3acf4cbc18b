"""`rebalance` with a probe as its bias model."""

import copy
from dataclasses import replace

import pytest
import torch
from helpers import same, tiny_run, tiny_trainer
from torch.nn.functional import cross_entropy, one_hot

import data_prep
import evil_lib
from evil_lib.methods.sampling import bias_model
from evil_lib.methods.sampling.bias_model import LEAST_DEVIATION
from evil_lib.methods.sampling.rebalance import FOR_PROBE, LEAST_LIFT, MARGIN_PACE, lifts
from evil_lib.runs.config import configure
from evil_lib.training.history import History

PROBING = {"scout": "probe", "width": 8}


def painted(bias):
    return data_prep.load("full-colored-mnist", digits="sample", bias=(bias, bias, 0), samples=300)


@pytest.fixture(scope="module")
def biased():
    return painted(0.9)


@pytest.mark.parametrize("seed", range(3))
def test_each_score_is_that_of_a_regression_without_the_sample(seed):
    torch.manual_seed(seed)
    features, labels = torch.randn(15, 4).double(), torch.randint(3, (15,))
    scaled = (features - features.mean(0)) / (features.std(0, correction=0) + LEAST_DEVIATION)
    inputs, weights = torch.column_stack([scaled, torch.ones(15)]), 1 / labels.bincount()[labels] / 3
    found, penalty = (
        bias_model.left_out_scores(features, labels, 3),
        torch.tensor([bias_model.DECAY] * 4 + [0]).diag(),
    )
    for row in range(15):
        weighted = (inputs * (weights * (torch.arange(15) != row))[:, None]).T
        fitted = torch.linalg.solve(weighted @ inputs + penalty, weighted @ one_hot(labels).double())
        assert found[row] == pytest.approx(inputs[row] @ fitted, abs=1e-3)


def test_skill_runs_from_chance_to_no_mistake_whatever_the_classes_sizes():
    labels = torch.tensor([0] * 8 + [2] * 2)
    assert bias_model.skill(one_hot(labels), labels) == pytest.approx(1)
    assert bias_model.skill(one_hot(0 * labels, 3), labels) == pytest.approx(0)


def test_a_guess_that_says_nothing_lifts_no_label_and_a_sure_one_is_bounded():
    assert lifts(torch.tensor([[900.0, 100], [90, 10], [0, 0]])) == pytest.approx(torch.ones(3, 2), abs=0.01)
    assert lifts(1000 * torch.eye(2))[0] == pytest.approx(torch.tensor([2, LEAST_LIFT]), abs=0.01)


@pytest.mark.parametrize("judged", [4096, 300])
def test_the_probe_flags_the_exceptions(biased, judged, monkeypatch):
    monkeypatch.setattr(bias_model, "JUDGED_IMAGES", judged)
    flags = tiny_run(biased, "rebalance", steps=1, **PROBING).flags
    conflicting = (biased.train.attributes != biased.train.labels).numpy()
    assert conflicting[flags.row].sum() > 0.9 * conflicting.sum()
    assert len(flags) < 0.3 * len(conflicting)


def test_the_loss_has_the_log_lifts_as_margins(biased):
    trainer = tiny_trainer(biased, "rebalance", margin=2, usual_accuracy=0, evenness=0, **PROBING)
    trainer.begin()
    guesses, counts, batch = trainer.parts[-1].guesses, torch.zeros(10, 10), trainer.data.batch(0, 8)
    for guess, label in zip(guesses, biased.train.labels, strict=True):
        counts[guess, label] += 1
    logits = trainer.network(batch.images) + 2 * lifts(counts).log()[guesses[batch.rows]]
    trainer.advance()
    expected = cross_entropy(logits, batch.labels)
    assert trainer.losses[0].item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize(("bias", "reason"), [(0, "say little of the class"), (1, "too few")])
def test_without_a_shortcut_to_act_on_it_says_so_and_is_erm(bias, reason):
    data = painted(bias)
    if bias:  # two colours, which even a random network tells apart
        data = replace(data, train=data.train[data.train.labels < 2])
    with pytest.warns(UserWarning, match=f"No shortcut was found.*{reason}"):
        run = tiny_run(data, "rebalance", **PROBING)
    assert same(run.model, tiny_run(data, "erm", width=8).model)
    assert run.result["flagged_share"] == 0
    assert repr(evil_lib.flagged(run, data)).startswith("No shortcut was found")
    assert evil_lib.flagged(run, data).picture()


@pytest.mark.parametrize("method", ["rebalance", "evil+rebalance", "sfp+rebalance"])
def test_it_replays_and_sees_no_group_and_no_held_out_image(biased, method):
    blind = replace(
        biased, train=replace(biased.train, attributes=0 * biased.train.attributes), validation=biased.test
    )
    eager, replayed = (
        tiny_trainer(biased, method, 20, **PROBING),
        tiny_trainer(blind, method, 20, graph=True, **PROBING),
    )
    assert not eager.parts[-1].idle
    assert same(eager.network, replayed.network)
    assert not replayed.graph.obstacle


@pytest.mark.parametrize(
    ("kind", "options", "scout"),
    [
        ("photos", {}, "probe"),
        ("objects", {"network": "resnet18"}, "probe"),
        ("objects", {}, "small"),
        ("digits", {"network": "resnet18"}, "small"),
        ("photos", {"pretrained": False}, "small"),
        ("photos", {"scout": "small"}, "small"),
    ],
)
def test_the_probe_is_the_default_for_a_pretrained_network_on_photographs(kind, options, scout):
    config = configure(kind, "rebalance", options)[0].flat()
    assert config["scout"] == scout
    assert (FOR_PROBE.items() <= config.items()) == (scout == "probe")


@pytest.mark.parametrize(("held", "most"), [(0.01, 1.5), (0.5, 4), (0.99, 4)])
def test_the_margin_follows_the_accuracy_of_the_unflagged_samples_within_its_bounds(biased, held, most):
    trainer = tiny_trainer(biased, "rebalance", steps=30, usual_accuracy=held, margin=most, **PROBING)
    trainer.begin()
    part, expected = trainer.parts[-1], 1.0
    for step in range(30):
        batch = trainer.data.batch(step, 8)
        hits = copy.deepcopy(trainer.network)(batch.images).argmax(1) == batch.labels
        usual = hits[part.guesses[batch.rows] == batch.labels]
        gap = usual.double().mean().item() - held if len(usual) else 0
        expected = min(max(expected + MARGIN_PACE / 30 * gap, 0), most)
        trainer.advance()
        assert part.steered_margin.item() == pytest.approx(expected, abs=1e-4)


def test_a_steered_run_resumes_to_the_same_weights(biased):
    whole, begun, resumed = (tiny_trainer(biased, "rebalance", steps, **PROBING) for steps in (20, 9, 0))
    History(biased, resumed).restore(History(biased, begun).checkpoint())
    for _ in range(11):
        resumed.advance()
    assert same(whole.network, resumed.network)
