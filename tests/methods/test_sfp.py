import copy
from dataclasses import replace

import pytest
import torch
from helpers import same, state, tiny_run, tiny_trainer
from torch.nn.functional import cross_entropy

import data_prep
from evil_lib.analysis.loss_tracking import threshold
from evil_lib.networks.gates import gates_of
from evil_lib.networks.network import Block
from evil_lib.sparsity.channels import channel_counts, channel_responses, feature_penalty


def blocks_of(network):
    return {name: layer for name, layer in network.named_modules() if isinstance(layer, Block)}


@pytest.mark.parametrize(
    ("mean_loss", "prior", "sigma", "expected"),
    [
        (1.0, 0.8, 0, 0.88),
        (1.0, 0.8, 0.5, 0.94),
        (1.0, 0.9, 0, 0.92),
        (1.0, 0.5, 0, 1.0),
        (0.02, 0.7, 0, 0.10),
    ],
)
def test_eq_9_by_hand(mean_loss, prior, sigma, expected):
    assert threshold(torch.tensor(mean_loss), prior, sigma) == pytest.approx(expected)


def test_eq_16_by_hand():
    features = torch.tensor([[1.0, -3.0], [100.0, 100.0], [0.0, 8.0]])
    assert feature_penalty(features, torch.tensor([True, False, True])) == 3
    assert feature_penalty(features, torch.zeros(3, dtype=torch.bool)) == 0


def test_the_loop_penalises_samples_below_the_previous_steps_threshold(coloured):
    trainer = tiny_trainer(coloured, "sfp", eta=2, prior=0.7, sigma=0.25)
    delta, partly_flagged = 0.0, 0
    for step in range(8):
        network, batch = copy.deepcopy(trainer.network), trainer.data.batch(step, 8)
        features = network.featurizer(batch.images).detach()
        losses = cross_entropy(network.head(features), batch.labels, reduction="none").detach()
        flagged = [row.abs().mean() for row, loss in zip(features, losses, strict=True) if loss < delta]
        trainer.advance()
        penalty = sum(flagged) / len(flagged) if flagged else 0
        assert trainer.losses[step] == pytest.approx(float(losses.mean() + 2 * penalty), rel=1e-5)
        delta = abs(losses.mean() - 0.3 * 0.4 * 0.75)
        partly_flagged += 0 < len(flagged) < len(losses)
    assert partly_flagged >= 4


@pytest.mark.parametrize("method", ["sfp", "sfp+rex+sam", "evil"])
def test_the_true_groups_and_the_test_domain_never_reach_the_weights(coloured, method):
    train, test = coloured.train, coloured.test
    scrambled = replace(
        coloured,
        train=replace(train, attributes=train.attributes.flip(0)),
        validation=replace(coloured.validation, attributes=coloured.validation.attributes.flip(0)),
        test=replace(test, labels=test.labels.flip(0), attributes=test.attributes.flip(0)),
        options={**coloured.options, "bias": (0.1, 0.1, 0.1)},
    )
    first, second = (tiny_run(data, method, probes=["losses"]) for data in (coloured, scrambled))
    assert same(first.model, second.model)
    assert not first.history.loss_aligned.equals(second.history.loss_aligned)


def test_the_controls_differ_from_sfp_in_one_thing_each(coloured):
    unpenalised = tiny_run(coloured, "sfp-no-penalty").model
    assert same(tiny_run(coloured, "sfp", eta=0).model, unpenalised)
    assert same(tiny_run(coloured, "sfp-all-samples", eta=0).model, unpenalised)
    flagged, everything = (tiny_run(coloured, method, eta=5).model for method in ("sfp", "sfp-all-samples"))
    assert not same(flagged, everything)
    sizes = [
        model.train().featurizer(coloured.train.inputs).abs().mean()
        for model in (flagged, everything, unpenalised)
    ]
    assert max(sizes[:2]) < sizes[2]
    unpruned = tiny_run(coloured, "sfp-no-penalty", sparsity=0).model
    assert torch.equal(
        unpruned(coloured.test.inputs), tiny_run(coloured, "gated").model(coloured.test.inputs)
    )


def test_the_most_salient_channels_on_the_training_set_stay_for_good(coloured):
    trainer = tiny_trainer(coloured, "sfp", advance=10)
    network, maps, expected = copy.deepcopy(trainer.network).eval(), coloured.train.inputs, []
    for block in blocks_of(network).values():
        maps = block(maps)
        expected.append(maps.detach().abs().mean((0, 2, 3)))
    before = state(trainer.network)
    torch.testing.assert_close(
        channel_responses(trainer.network, trainer.data.evenly_spaced(10**6)), expected
    )
    assert same(trainer.network, before)

    for _ in range(10):
        trainer.advance()
        for gate, scores, count in zip(gates_of(trainer.network), expected, (3, 6, 11), strict=True):
            assert set(gate.kept.nonzero().flatten().tolist()) == set(scores.topk(count).indices.tolist())
    assert trainer.network.featurizer.density() == pytest.approx((3 * 6 + 6 * 11) / (4 * 8 + 8 * 16))
    assert not torch.equal(trainer.network.head.weight, before["head.weight"])


def test_a_pruned_channel_could_be_removed(coloured):
    run = tiny_run(coloured, "sfp")
    expected = run.model(coloured.test.inputs)
    for block in blocks_of(run.model).values():
        block.conv.weight.data[~block.gate.kept] = 50
        block.after[-2].bias.data[~block.gate.kept] = 50
    assert torch.equal(run.model(coloured.test.inputs), expected)
    assert run.result["channel_density"] == pytest.approx(20 / 28)


@pytest.mark.parametrize("sparsity", [0, 0.2, 0.5, 0.8, 0.999])
def test_sparsity_counts_weights_not_channels(coloured, sparsity):
    a, b, c = channel_counts(tiny_trainer(coloured, "sfp", width=16).network, sparsity)
    assert min(a, b, c) >= 1
    assert (a * b + b * c) / (16 * 32 + 32 * 64) == pytest.approx(1 - sparsity, abs=0.025)


def test_sfp_needs_no_domains():
    single = data_prep.load("full-colored-mnist", digits="sample", bias=(0.5, 0))
    assert tiny_run(single, "sfp", steps=60, batch_size=32).result["validation_accuracy"] > 0.6


def test_the_history_measures_the_threshold_that_sfp_declares(coloured):
    row = tiny_run(coloured, "sfp", steps=1, prior=0.7, sigma=0.5, probes=["losses"]).history.iloc[0]
    assert row.threshold == pytest.approx(row.loss_all - 0.3 * 0.4 * 0.5)
