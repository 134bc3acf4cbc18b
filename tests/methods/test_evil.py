import copy
import math

import pytest
import torch
from helpers import same, state, tiny_run, tiny_trainer
from torch import nn
from torch.nn.functional import cross_entropy

from evil_lib import InputError
from evil_lib.randomness import stream
from evil_lib.sparsity import Masked, explore_variant, settle_moments, swap, swap_share
from evil_lib.sparsity.masks import HEAD_DECAY, fit_head


def bits(*values):
    return torch.tensor(values, dtype=torch.bool)


def test_one_swap_by_hand():
    # 5 kept x 0.5 gives 2. Kept 1 and 6 have the least task gradient; pruned 2 and 7, the least domain one.
    # The zeros belong to the other set, and the large negative values would win a signed ranking.
    masks = {"w": bits(1, 1, 0, 1, 0, 1, 1, 0)}
    task = {"w": torch.tensor([-9.0, 0.2, 0.0, 0.5, 0.0, 0.4, -0.1, 0.0])}
    domain = {"w": torch.tensor([0.0, 0.0, -0.3, 0.0, -8.0, 0.0, 0.0, 0.6])}
    assert torch.equal(swap(masks, task, domain, 0.5)["w"], bits(1, 0, 1, 1, 0, 1, 0, 1))
    assert torch.equal(masks["w"], bits(1, 1, 0, 1, 0, 1, 1, 0))


def test_ranking_by_layer_and_globally_by_hand():
    masks = {"a": bits(1, 1, 0, 0), "b": bits(1, 1, 0, 0)}
    task = {"a": torch.tensor([1.0, 2, 0, 0]), "b": torch.tensor([4.0, 3, 0, 0])}
    domain = {"a": torch.tensor([0.0, 0, 4, 3]), "b": torch.tensor([0.0, 0, 1, 2])}
    assert same(swap(masks, task, domain, 0.5), {"a": bits(0, 1, 0, 1), "b": bits(1, 0, 1, 0)})
    assert same(swap(masks, task, domain, 0.5, "global"), {"a": bits(0, 0, 0, 0), "b": bits(1, 1, 1, 1)})


@pytest.mark.parametrize("seed", range(20))
def test_a_swap_keeps_the_count_whatever_the_ties_and_the_share(seed):
    generator = torch.Generator().manual_seed(seed)
    density, share = torch.rand(2, generator=generator).tolist()
    mask = torch.rand(6, 9, generator=generator) < density
    task, domain = torch.randint(2, (2, 6, 9), generator=generator)
    after = swap({"w": mask}, {"w": task}, {"w": domain}, share)["w"]
    assert after.sum() == mask.sum()
    assert (after & ~mask).sum() == min(math.floor(share * int(mask.sum())), int((~mask).sum()))


@pytest.mark.parametrize("gradient", [None, torch.ones(3), torch.tensor([1.0, torch.nan])])
def test_a_swap_refuses_a_gradient_that_it_cannot_rank(gradient):
    with pytest.raises(InputError, match="task gradient of w"):
        swap({"w": bits(1, 0)}, {"w": gradient}, {"w": torch.ones(2)}, 0.5)


def test_the_schedule_is_algorithm_1s(coloured):
    assert [swap_share(step, 0.2, 100) for step in (0, 50, 100, 200)] == pytest.approx([0.2, 0.1, 0, 0])
    run = tiny_run(coloured, "evil", steps=50, score_samples=8)
    kept = [int(mask.sum()) for mask in run.model.featurizer.masks.values()]
    assert kept == [288 - 173, 1152 - 691]
    assert run.events.step.tolist() == [10, *range(12, 50, 3)]
    expected = [sum(int(n * 0.1 * (1 + math.cos(math.pi * t / 50))) for n in kept) for t in range(12, 50, 3)]
    assert run.events.swapped.dropna().tolist() == expected


@pytest.mark.parametrize("method", ["evil", "evil+irm+sam", "evil+dro"])
def test_the_warm_up_is_dense_erm(coloured, method):
    assert same(
        tiny_trainer(coloured, method, advance=4).network, tiny_trainer(coloured, "erm", advance=4).network
    )


def test_exploring_alone_changes_nothing(coloured):
    assert same(tiny_run(coloured, "evil", alpha=0).model, tiny_run(coloured, "magnitude-mask").model)


def slow_gradients(network, masks, loss):
    """By a separate network whose other weights are really zero."""
    module = copy.deepcopy(network.featurizer.module).train()
    for name, mask in masks.items():
        module.get_parameter(name).data[~mask] = 0
    module.zero_grad()
    loss(module).backward()
    return {name: module.get_parameter(name).grad * mask for name, mask in masks.items()}


def slow_domain_gradients(network, fitting, held_out, count):
    def loss(module):
        head = fit_head(module(fitting.images).detach(), fitting.domains, count)
        return cross_entropy(head(module(held_out.images)), held_out.domains)

    return slow_gradients(network, {name: ~mask for name, mask in network.featurizer.masks.items()}, loss)


@pytest.mark.parametrize("training", [True, False])
def test_the_domain_pass_runs_through_the_pruned_weights_and_leaves_no_trace(rotated, training):
    trainer = tiny_trainer(rotated, "evil", advance=5)
    network = trainer.network.train(training)
    fitting, held_out = trainer.data.draw(16, stream(0), batches=2)
    before, gradients = state(network), [weight.grad.clone() for weight in network.parameters()]

    found = explore_variant(
        network.featurizer, (fitting.images, fitting.domains), (held_out.images, held_out.domains)
    )

    assert same(network, before)
    assert any("running_mean" in name for name in before)
    assert all(module.training == training for module in network.modules())
    assert all(map(torch.equal, gradients, (weight.grad for weight in network.parameters())))
    torch.testing.assert_close(found.gradients, slow_domain_gradients(network, fitting, held_out, 5))
    assert all(gradient.any() for gradient in found.gradients.values())


def test_a_swap_in_the_loop_uses_the_objectives_gradient_and_the_domains(rotated):
    trainer = tiny_trainer(rotated, "evil+rex", advance=5, score_samples=16, rex_weight=10)
    network, masks = trainer.network, trainer.network.featurizer.masks
    fitting, held_out = trainer.data.draw(16, stream(0, "swap", 5), batches=2)

    def task_loss(module):
        losses = cross_entropy(network.head(module(held_out.images)), held_out.labels, reduction="none")
        return losses.mean() + 10 * losses.reshape(5, 16).mean(1).var(correction=0)

    task, domain = (
        slow_gradients(network, masks, task_loss),
        slow_domain_gradients(network, fitting, held_out, 5),
    )
    trainer.advance()
    assert not same(network.featurizer.masks, masks)
    assert same(network.featurizer.masks, swap(masks, task, domain, swap_share(5, 0.2, 20)))


@pytest.mark.parametrize("width", [5, 300])
def test_the_head_is_regularised_logistic_regression(width):
    from sklearn.linear_model import LogisticRegression

    generator = torch.Generator().manual_seed(0)
    targets = torch.arange(90) % 3
    features = torch.randn(90, width, generator=generator, dtype=torch.float64) + torch.eye(width)[targets]
    scaled = (features - features.mean(0)) / (features - features.mean(0)).std(correction=0)
    reference = LogisticRegression(C=1 / (2 * HEAD_DECAY * 90), tol=1e-8).fit(scaled, targets)
    fitted = fit_head(1e-3 * features + 5, targets, 3)(1e-3 * features + 5).softmax(1)
    assert fitted.numpy() == pytest.approx(reference.predict_proba(scaled), abs=1e-3)


def test_the_head_beats_chance_on_angles_and_not_on_shuffled_domains(rotated):
    real, shuffled = (
        tiny_run(rotated, method, steps=40, width=8, swap_every=0.2).events
        for method in ("evil", "evil-shuffled-domains")
    )
    assert real.head_chance.mean() == pytest.approx(0.2)
    assert real.head_accuracy.mean() > 0.35
    assert shuffled.head_accuracy.mean() == pytest.approx(0.2, abs=0.05)


def test_each_control_rejects_as_evil_does_and_recalls_differently(rotated):
    start = tiny_trainer(rotated, "evil", advance=5).network.featurizer.masks["block3.conv.weight"]
    controls = ["", "-largest-recall", "-random-recall", "-class-labels", "-shuffled-domains"]
    masks = [
        tiny_trainer(rotated, f"evil{c}", advance=6).network.featurizer.masks["block3.conv.weight"]
        for c in controls
    ]
    assert all(torch.equal(mask & start, masks[0] & start) for mask in masks)
    assert len({tuple(mask.flatten().tolist()) for mask in masks}) == len(controls)
    assert not (masks[0] & masks[1] & ~start).any()


def test_a_recalled_weight_restarts_with_an_ordinary_step():
    module = Masked(nn.Linear(2, 1, bias=False))
    module.set_masks(before := {"weight": bits(1, 0)[None]})
    optimizer, weight = torch.optim.Adam(module.parameters(), lr=0.01), module.module.weight

    def step():
        start = weight.detach().clone()
        optimizer.zero_grad()
        module(torch.ones(2)).backward()
        with module.frozen():
            optimizer.step()
        return (weight.detach() - start).abs()[0, 1]

    assert max(step() for _ in range(300)) == 0
    module.set_masks({"weight": bits(0, 1)[None]})
    settle_moments(optimizer, module, before)
    assert max(step() for _ in range(50)) == pytest.approx(0.01, rel=0.02)
