"""Clipping, the L2 term and the step schedule, against loops written out as the released scripts' are."""

import copy

import pytest
import torch
from helpers import ROOT, linear_trainer, same, tiny_trainer
from torch.nn.functional import cross_entropy

from evil_lib import InputError
from evil_lib.runs.config import Config
from evil_lib.sweeps.plan import read_plan

RECIPE = {"schedule": "step", "lr_drops": "0.25,0.5", "lr_factor": 0.25, "weight_decay": 0.2, "clip": 0.3}


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("rho", [0, 0.1])
def test_the_l2_term_is_in_the_loss_and_is_clipped_with_it(optimizer, rho):
    trainer = linear_trainer("sam" if rho else "erm", optimizer=optimizer, rho=rho, **RECIPE)
    network, batch = copy.deepcopy(trainer.network), trainer.data.batch()
    weights = list(network.parameters())
    slow = torch.optim.SGD(weights, 0.05, 0.9) if optimizer == "sgd" else torch.optim.Adam(weights, 0.05)
    schedule = torch.optim.lr_scheduler.MultiStepLR(slow, [2, 4], 0.25)
    for _ in range(8):
        uphill = copy.deepcopy(network)
        slope = torch.autograd.grad(cross_entropy(uphill(batch.images), batch.labels), [*uphill.parameters()])
        for weight, gradient in zip(uphill.parameters(), slope, strict=True):
            weight.data += rho * gradient / torch.cat([each.flatten() for each in slope]).norm()
        task = torch.autograd.grad(cross_entropy(uphill(batch.images), batch.labels), [*uphill.parameters()])
        l2 = torch.autograd.grad(0.1 * sum(weight.square().sum() for weight in weights), weights)
        norm = torch.cat([(a + b).flatten() for a, b in zip(task, l2, strict=True)]).norm()
        assert norm > 0.3
        for weight, a, b in zip(weights, task, l2, strict=True):
            weight.grad = (a + b) * 0.3 / norm
        slow.step()
        schedule.step()
        trainer.advance()
    torch.testing.assert_close(trainer.network.state_dict(), network.state_dict(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("method", ["evil+sam", "dann", "sagnet", "mrm", "sparseirm+erm"])
def test_a_limit_that_is_never_reached_changes_nothing(coloured, method):
    free, limited = (
        tiny_trainer(coloured, method, 10, steps=10, optimizer="sgd", weight_decay=0.1, **clip).network
        for clip in ({}, {"clip": 1e9})
    )
    torch.testing.assert_close(limited.state_dict(), free.state_dict(), rtol=0, atol=1e-4)


def test_pruned_weights_use_none_of_the_norm(coloured):
    trainer = tiny_trainer(coloured, "magnitude-mask", 1, warmup=0, optimizer="sgd", **RECIPE)
    featurizer = trainer.network.featurizer
    assert not any(featurizer.prunable()[name].grad[~mask].any() for name, mask in featurizer.masks.items())
    gradient = torch.cat([weight.grad.flatten() for weight in trainer.network.parameters()])
    assert gradient.norm() == pytest.approx(0.3, rel=1e-4)


def test_every_phase_is_clipped(coloured):
    trainer, norms = tiny_trainer(coloured, "dann", clip=1e-3), []
    every = [weight for owner in (trainer.network, *trainer.parts) for weight in owner.parameters()]
    trainer.optimizers.main.register_step_pre_hook(
        lambda *_: norms.append(
            float(torch.cat([w.grad.flatten() for w in every if w.grad is not None]).norm())
        )
    )
    trainer.advance()
    assert norms == pytest.approx([1e-3, 1e-3], rel=1e-3)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("sfp-released", {"optimizer": "sgd"}),
        ("evil+dro+sam", {"dro_hard": True, "reject": "sensitivity"}),
        ("sfp-svd+irm", {"eta_rule": "2e", "bound": "eq11", "svd_rank": 2, "svd_period": 4}),
    ],
)
def test_a_recipe_is_replayed_bit_for_bit(coloured, method, options):
    eager, replayed = (
        tiny_trainer(coloured, method, 20, graph=g, **RECIPE, **options) for g in (False, True)
    )
    assert same(eager.network, replayed.network)
    assert replayed.graph.obstacle == ""


def drops(options):
    run = Config.resolve("erm", options).run
    rates = [run.learning_rate(step) for step in range(run.steps)]
    return {
        step: rates[step] / rates[step - 1] for step in range(1, run.steps) if rates[step] != rates[step - 1]
    }


def test_the_released_schedules_can_be_written():
    assert drops({"schedule": "step", "steps": 2000}) == pytest.approx({600: 0.1, 1200: 0.1, 1800: 0.1})
    for name in ("sfp_table1", "sfp_table1_unbiased"):
        digits, objects, _ = (
            dict(block.variants)["erm"] for block in read_plan(ROOT / f"plans/{name}.yaml").blocks
        )
        assert drops(digits) == {10 * 12: 0.25, 15 * 12: 0.25}
        assert [round(step * 150 / 4700) for step in drops(objects)] == [10, 20, 50, 75, 100]


def test_drops_without_their_schedule_are_refused():
    with pytest.raises(InputError, match="lr_drops is for schedule=step, but schedule is cosine"):
        Config.resolve("erm", {"lr_drops": 0.5})
