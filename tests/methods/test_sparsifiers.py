"""What defines RigL, MRM, SparseIRM and the two released variants."""

import copy
from dataclasses import replace

import pytest
import torch
from helpers import objective_of, same, state, tiny_run, tiny_trainer
from scipy.optimize import minimize
from torch.nn.functional import cross_entropy

from evil_lib.methods.sparsity.learned_mask import budget, projection_shift
from evil_lib.methods.sparsity.rigl import dense_gradients, drop_and_grow
from evil_lib.networks.gates import gates_of
from evil_lib.runs.spec import resolve
from evil_lib.sparsity.masks import first_masks

LAYER = "block3.conv.weight"


def weight(network):
    return network.featurizer.module.get_parameter(LAYER)


def dense_gradient(network, batch, head=None):
    dense = copy.deepcopy(network)
    dense.featurizer.set_masks({})
    features = dense.featurizer(batch.images)
    loss = (
        cross_entropy(head(features), batch.domains)
        if head
        else cross_entropy(dense.head(features), batch.labels)
    )
    return torch.autograd.grad(loss, weight(dense))[0]


def expected_mask(kept, weights, cost, count):
    kept, weights, cost = (tensor.flatten().tolist() for tensor in (kept, weights, cost))
    stay = sorted((at for at, on in enumerate(kept) if on), key=lambda at: abs(weights[at]))[count:]
    return set(stay) | set(sorted(set(range(len(kept))) - set(stay), key=cost.__getitem__)[:count])


def kept_places(network):
    return set(network.featurizer.masks[LAYER].flatten().nonzero().flatten().tolist())


def test_a_dropped_weight_may_grow_again_at_once():
    kept, weights = (
        torch.tensor([True, True, True, True, False, False]),
        torch.tensor([0.1, -0.2, 3, -4, 0, 0]),
    )
    mask = drop_and_grow(kept, weights, torch.tensor([0.0, 9, 9, 9, 5, 1]), share=0.5)
    assert mask.tolist() == [True, False, True, True, False, True]


def test_rigl_drops_small_weights_and_grows_large_gradients_from_zero(coloured):
    trainer = tiny_trainer(coloured, "rigl", advance=5, swap_every=0.25)
    network = trainer.network
    before, values = network.featurizer.masks[LAYER], weight(network).clone()
    assert not values[~before].any()
    count = int(0.3 * 0.75 * before.sum())  # the cosine at a third of the 15 steps
    expected = expected_mask(before, values, -dense_gradient(network, trainer.data.batch(5, 8)).abs(), count)
    trainer.parts[0].before_step(trainer)
    assert kept_places(network) == expected
    grown, moments = network.featurizer.masks[LAYER] & ~before, trainer.optimizers.main.state[weight(network)]
    assert grown.any()
    assert not any(each[grown].any() for each in (weight(network), moments["exp_avg"], moments["exp_avg_sq"]))
    assert tiny_run(coloured, "rigl", swap_every=0.25).events.step.tolist() == [0, 5, 10]


def test_mldgs_inner_step_leaves_pruned_weights_at_zero_when_rigl_scores_them(coloured):
    trainer, seen = tiny_trainer(coloured, "rigl+mldg", advance=1), []
    featurizer = trainer.network.featurizer
    featurizer.module.block3.conv.register_forward_hook(
        lambda conv, *_: seen.append(conv.weight.detach().clone())
    )
    pruned = ~featurizer.masks[LAYER]
    assert dense_gradients(trainer, trainer.data.batch(1, 8))[LAYER][pruned].any()
    assert [bool(weights[pruned].any()) for weights in seen] == [False, False]


def test_evil_released_regrows_the_least_of_19_task_gradients_and_1_domain_gradient(coloured):
    trainer = tiny_trainer(coloured, "evil-released", advance=22, steps=100, swap_every=0.2)
    network, part, total = trainer.network, trainer.parts[0], 0
    head = state(part.domain_head)
    for step in range(22, 41):
        batch = trainer.data.batch(step, 8)
        total = total + dense_gradient(network, batch)
        if step < 40:
            trainer.advance()
    cost = (total + dense_gradient(network, batch, part.domain_head)).abs() / 20
    before, moments = network.featurizer.masks[LAYER], state(trainer.optimizers.main)
    expected = expected_mask(before, weight(network), cost, int(0.2 * 0.75 * before.sum()))
    without_domain = expected_mask(before, weight(network), total.abs(), int(0.2 * 0.75 * before.sum()))
    part.before_step(trainer)
    assert kept_places(network) == expected != without_domain
    assert not weight(network)[~(before & network.featurizer.masks[LAYER])].any()
    assert same(part.domain_head, head)
    torch.testing.assert_close(trainer.optimizers.main.state_dict()["state"], moments["state"])


def test_evil_released_has_its_codes_schedule_and_none_of_its_defects(coloured):
    run = tiny_run(coloured, "evil-released+coral", steps=50, sparsity=0.75)
    assert run.events.step.tolist() == [10, 14, 18, 22, 26, 30, 34, 38]  # 1000, 1400, ... of 5000
    assert run.result["density"] == 0.25
    for method in ("sam", "irm"):  # they act from the first step, with their usual weights
        released, dense = (
            tiny_trainer(coloured, name, advance=4) for name in (f"evil-released+{method}", method)
        )
        assert same(released.network, dense.network)


@pytest.mark.parametrize(("method", "flagged"), [("sfp-released", 12), ("sfp-released-all-samples", 16)])
def test_sfp_released_penalises_the_gates_of_the_lowest_losses(coloured, method, flagged):
    trainer = tiny_trainer(coloured, method, advance=5, gate_weight=3)
    network, batch, scores, outputs = copy.deepcopy(trainer.network), trainer.data.batch(5, 8), [], []
    for gate in gates_of(network):
        gate.score.register_forward_hook(lambda _, __, output: scores.append(output))
        gate.register_forward_hook(lambda _, __, output: outputs.append(output))
    losses = cross_entropy(network(batch.images), batch.labels, reduction="none")
    penalty = sum(layer[sample].mean() for layer in scores for sample in losses.argsort()[:flagged]) / 16
    trainer.advance()
    assert trainer.losses[5] == pytest.approx((losses.mean() + 3 * penalty).item(), rel=1e-5)
    for layer, maps, count in zip(scores, outputs, (2, 5, 11), strict=True):
        silent = layer < layer.topk(count).values[:, -1:]
        assert maps[~silent].any()
        assert not maps[silent].any()
    result = tiny_run(coloured, method).result
    assert (result["density"], result["channel_density"]) == (1, 18 / 28)


def test_mrm_trains_searches_over_frozen_weights_and_rewinds(coloured):
    trainer = tiny_trainer(coloured, "MODIRM", steps=40)
    network, part, start = trainer.network, trainer.parts[0], state(trainer.network)
    for _ in range(10):
        trainer.advance()
    assert network.featurizer.density() == 1
    assert same(trainer.network, tiny_trainer(coloured, "irm", advance=10, steps=10).network)
    dense = [each.clone() for each in network.parameters()]
    for _ in range(6):
        trainer.advance()
    assert all(map(torch.equal, dense, network.parameters()))
    assert set(part.sample(part.scores[1], 0).unique().tolist()) == {0, 1}
    part.before_step(trainer)
    assert same({key: value for key, value in state(network).items() if "mask" not in key}, start)
    scores, kept = (
        torch.cat([t.flatten() for t in ts]) for ts in (part.scores, network.featurizer.masks.values())
    )
    assert scores[kept].min() >= scores[~kept].max() > scores.min()
    trainer.advance()
    assert trainer.optimizers.main.param_groups[0]["lr"] == 0.01
    assert trainer.optimizers.main.state[weight(network)]["step"] == 1


def test_mrms_search_finds_a_better_subnetwork_than_chance(coloured):
    trainer = tiny_trainer(coloured, "mrm", advance=80, steps=200, sparsity=0.8)
    network, masks = trainer.network, trainer.parts[0].final_masks(trainer.network)
    losses = []
    for chosen in (masks, {name: mask.flip(0, 1) for name, mask in masks.items()}):
        network.featurizer.set_masks(chosen)
        losses.append(cross_entropy(network(coloured.train.inputs), coloured.train.labels))
    assert losses[0] < 0.7 * losses[1]


@pytest.mark.parametrize("total", [2.0, 5.0, 50.0])
def test_the_projection_is_the_nearest_point_within_the_budget(total):
    values = 1.6 * torch.rand(12, generator=torch.Generator().manual_seed(0), dtype=torch.float64) - 0.2
    within = {"type": "ineq", "fun": lambda p: total - p.sum()}
    nearest = minimize(
        lambda p: ((p - values.numpy()) ** 2).sum(), [0] * 12, bounds=[(0, 1)] * 12, constraints=within
    )
    assert (values - projection_shift(values, total)).clamp(0, 1).tolist() == pytest.approx(
        list(nearest.x), abs=1e-3
    )


def test_sparseirm_searches_from_the_largest_weights_of_a_pretrained_network(coloured):
    usual = resolve(replace(coloured, kind="photos"), "sparseirm", {}).header["config"]
    assert (usual["first_probabilities"], usual["irm_weight"]) == ("magnitude", 0.1)
    trainer = tiny_trainer(coloured, "sparseirm", advance=14, steps=50, first_probabilities="magnitude")
    featurizer = trainer.network.featurizer
    largest = first_masks(featurizer.prunable(), 0.6)
    trainer.advance()  # its masks are set before the probabilities move
    assert same(featurizer.masks, largest)
    while trainer.step < 41:
        trainer.advance()
    assert not same(featurizer.masks, largest) and featurizer.density() == pytest.approx(0.4)


def test_sparseirm_keeps_one_shrinking_budget_for_all_layers(coloured):
    assert [budget(share, 0.2) for share in (0, 0.28, 0.44, 0.6, 1)] == pytest.approx([1, 1, 0.3, 0.2, 0.2])
    trainer = tiny_trainer(coloured, "sparseirm", advance=14, steps=50)
    part = trainer.parts[0]
    assert type(objective_of(trainer)).__name__ == "IRM"
    assert all((score == 1).all() for score in part.scores)
    while trainer.step < 40:
        trainer.advance()
        probabilities = torch.cat([score.detach().flatten() for score in part.scores])
        assert 0 <= probabilities.min() <= probabilities.max() <= 1
        assert probabilities.mean() == pytest.approx(budget(trainer.step / 50, 0.4), abs=1e-4)
    assert probabilities.std() > 0.1
    # A budget for each layer would hold every layer's mean to the 1e-4 above.
    assert abs(part.scores[0].mean() - part.scores[1].mean()) > 1e-3
    trainer.advance()
    assert trainer.network.featurizer.density() == pytest.approx(0.4)
