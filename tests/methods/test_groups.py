"""The methods that use group labels, and that no other can see them."""

import copy
from collections import Counter
from dataclasses import replace

import pytest
import torch
from helpers import same, tiny_run, tiny_trainer
from torch.nn.functional import cross_entropy

import evil_lib
from evil_lib import InputError
from evil_lib.methods import BUILT_IN
from evil_lib.methods.sampling.groups import LEAST_DEVIATION, balanced_subset, fit_linear
from evil_lib.runs.conformance import stripes
from evil_lib.training.evaluation import groups_of, worst_group_accuracy
from evil_lib.training.history import History
from evil_lib.training.loop import train_steps

WITH_GROUPS = [
    ("group-balance", {}),
    ("dro", {"over": "groups"}),
    ("dfr", {}),
    ("erm", {"selection": "worst-group", "select_every": 1}),
]


def regrouped(data, seed):
    """With new groups in every split, of which one is rare."""
    generator = torch.Generator().manual_seed(seed)
    groups = {name: torch.rand(len(split), generator=generator) < 0.3 for name, split in data.splits.items()}
    return replace(
        data, **{name: replace(data.splits[name], attributes=groups[name].long()) for name in groups}
    )


@pytest.fixture(scope="module")
def data():
    return regrouped(stripes(8), 0)


@pytest.mark.parametrize("method", sorted(BUILT_IN.keys() - {"group-balance", "dfr"}))
def test_other_groups_change_no_weight_of_an_unmarked_method(data, method):
    first, second = (
        tiny_run(each, method, steps=6, log_every=6, selection="validation", select_every=3)
        for each in (data, regrouped(data, 1))
    )
    assert same(first.model, second.model)
    assert "uses_groups" not in first.result


@pytest.mark.parametrize("mask", ["", "evil+", "sfp+"])
@pytest.mark.parametrize(("method", "options"), WITH_GROUPS)
def test_a_run_that_saw_groups_is_marked(data, mask, method, options):
    run = tiny_run(data, mask + method, **options)
    assert run.result["uses_groups"] is True
    assert (run.result["density"] < 1) == bool(mask)
    if method != "erm":
        assert not same(run.model, tiny_run(regrouped(data, 1), mask + method, **options).model)


def test_only_the_part_that_asks_is_handed_groups(data):
    evil, erm, sampler = tiny_trainer(data, "evil+group-balance", advance=1).parts
    assert [hasattr(part, "groups") for part in (evil, erm, sampler)] == [False, False, True]


@pytest.mark.parametrize(("method", "options"), WITH_GROUPS[:2])
@pytest.mark.parametrize("domains", [1, 3])
def test_groups_are_drawn_equally_often(data, method, options, domains):
    data = replace(data, train=replace(data.train, domains=data.train.domains % domains))
    drawn = tiny_trainer(data, method, advance=1, **options).data.rows_of(range(600), 8).flatten()
    counts = Counter(
        zip(data.train.labels[drawn].tolist(), data.train.attributes[drawn].tolist(), strict=True)
    )
    assert list(counts.values()) == pytest.approx([len(drawn) / 6] * 6, rel=0.05)


def test_dro_over_groups_is_sagawas_algorithm(data):
    trainer = tiny_trainer(data, "dro", over="groups", dro_eta=0.5, batch_size=2)
    trainer.begin()
    groups, weights = groups_of(data.train), torch.ones(6)
    for step in range(4):
        batch = trainer.data.batch(step, 2)
        losses = cross_entropy(copy.deepcopy(trainer.network)(batch.images), batch.labels, reduction="none")
        risks = torch.stack([losses[groups[batch.rows] == each].mean() for each in range(6)]).nan_to_num()
        weights = weights * (0.5 * risks.detach()).exp()
        trainer.advance()
        assert trainer.losses[step].item() == pytest.approx(
            (weights @ risks / weights.sum()).item(), rel=1e-4
        )


def test_dro_over_groups_conforms_and_replays(data):
    assert evil_lib.check("dro", over="groups").all(axis=None)
    eager, replayed = (tiny_trainer(data, "dro", 20, over="groups", graph=each) for each in (False, True))
    assert same(eager.network, replayed.network)
    assert not replayed.graph.obstacle


def test_worst_group_selection_keeps_the_best_step(data):
    trainer = tiny_trainer(data, "erm", selection="worst-group", select_every=1)
    history, scores = History(data, trainer), []
    for _ in train_steps(trainer, history, save_checkpoint=lambda: None):
        with torch.no_grad():
            hits = (
                copy.deepcopy(trainer.network).eval()(data.validation.inputs).argmax(1)
                == data.validation.labels
            )
        scores.append(
            min(hits[groups_of(data.validation) == each].double().mean().item() for each in range(6))
        )
    assert len(set(scores)) > 1
    assert history.finish()["selected_step"] == 20 - scores[::-1].index(max(scores))
    assert worst_group_accuracy(trainer.network, data.validation, data.scoring) == pytest.approx(max(scores))


def test_dfr_changes_the_last_layer_alone(data):
    plain, refitted = (tiny_run(data, method) for method in ("erm", "dfr"))
    assert same(plain.model.featurizer, refitted.model.featurizer)
    assert not same(plain.model.head, refitted.model.head)
    with pytest.raises(InputError, match="all of one class"):
        tiny_run(replace(data, validation=data.validation[::3]), "dfr")


def test_a_balanced_subset_has_as_many_of_each_group():
    groups = torch.tensor([0] * 9 + [1] * 2 + [2] * 5)
    rows = balanced_subset(groups, torch.Generator().manual_seed(0))
    assert groups[rows.unique()].tolist() == [0, 0, 1, 1, 2, 2]


def test_the_linear_fit_is_at_the_minimum_of_its_loss():
    torch.manual_seed(0)
    features, labels = 5 + torch.randn(40, 4) * torch.arange(1, 5), torch.randint(3, (40,))
    fitted = fit_linear(features, labels, 3, decay=0.2).requires_grad_()
    slopes = fitted[:, :-1] * (features.std(0, correction=0) + LEAST_DEVIATION)
    loss = cross_entropy(features @ fitted[:, :-1].T + fitted[:, -1], labels) + 0.1 * slopes.square().sum()
    assert torch.autograd.grad(loss, fitted)[0].abs().max() < 0.005
