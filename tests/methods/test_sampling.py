"""rebalance, its baselines and the inferred domains, against slow and obvious versions."""

import copy
import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from helpers import same, tiny_run, tiny_trainer
from torch.nn.functional import cosine_similarity, cross_entropy

import data_prep
import evil_lib
from evil_lib import InputError
from evil_lib.methods import method_name
from evil_lib.methods.sampling.bias_model import BiasModel, churn, generalised, small_bias_model
from evil_lib.methods.sampling.rebalance import TEMPERATURE, contrast, trust
from evil_lib.training.batches import TrainingSet

QUICK = {"steps": 200, "width": 8, "batch_size": 24}


def biased(**options):
    return data_prep.load("full-colored-mnist", digits="sample", paint="digit", bias=(1, 0.9, 0), **options)


def numbered_set(count, seed=0):
    labels, images = torch.arange(count), torch.zeros(count, 1, 2, 2, dtype=torch.uint8)
    return TrainingSet(images, labels, labels % 2, seed, torch.device("cpu"))


@pytest.mark.parametrize("seed", range(5))
def test_an_epoch_draws_each_sample_as_often_as_its_weight_says(seed):
    data = numbered_set(40, seed)
    weights = torch.rand(40, generator=torch.Generator().manual_seed(seed)) ** 4
    data.weigh(weights)
    batches = [data.batch(step, 5) for step in range(4)]
    assert all(batch.domains.tolist() == [0] * 5 + [1] * 5 for batch in batches)
    counts = torch.cat([batch.rows for batch in batches]).bincount(minlength=40)
    expected = torch.tensor([20 * weights[row] / weights[row % 2 :: 2].sum() for row in range(40)])
    assert (counts - expected).abs().max() < 1
    assert 40 * data.chances() == pytest.approx(expected, rel=1e-5)
    assert torch.equal(data.batch(1, 5).rows, batches[1].rows)


def test_generalised_cross_entropy_and_churn():
    chances = torch.tensor([0.01, 0.5, 1.0])
    assert generalised(-chances.log(), 0.7) == pytest.approx((1 - chances**0.7) / 0.7)
    assert churn(torch.tensor([1, 1, 1, 0, 0]).bool(), torch.tensor([0, 1, 1, 1, 0]).bool()) == 0.5
    assert churn(torch.zeros(3).bool(), torch.zeros(3).bool()) == 0


@pytest.mark.parametrize(("churns", "stop"), [([0.9, 0.05, 0.0], 3), ([0.9, 0.3, 0.2, *[0.4] * 6], 4)])
def test_a_scout_ends_where_its_mistakes_settle_or_else_change_least(churns, stop):
    bias_model = BiasModel(small_bias_model(1, 2, 8), numbered_set(4), 4, 0.01, generalised)

    def looks(_):
        for look, value in enumerate(churns, start=2):
            bias_model.network[-1].bias.data.fill_(look)
            yield value

    bias_model._churns = looks
    assert bias_model.train_until_settled(100) == (10 * stop, churns[stop - 2])
    assert bias_model.network[-1].bias[0] == stop


def test_a_small_set_is_not_learned_by_heart():
    data = biased(samples=200)
    flags = tiny_run(data, "rebalance").flags
    conflicting = (data.train.attributes != data.train.labels).numpy()
    assert conflicting[flags.row].sum() > 0.4 * conflicting.sum()  # the full-width scout finds a fifth


def test_trust_is_fixed_before_labels_can_be_memorised_and_contrast_counts_from_a_rewind(coloured):
    trainer = tiny_trainer(coloured, "mrm+rebalance", steps=100, batch_size=24, repeats=1, width=2)
    part, course = trainer.parts[-1], []
    for _ in range(100):
        trainer.advance()
        course.append((bool(part.contrasting), part.trusts.clone()))
    assert [on for on, _ in course[40:]] == [age < part.contrast_until for age in range(60)]
    early, last_judged, final = (course[step][1] for step in (60, 64, 99))  # 25 steps are three epochs
    judged = last_judged.isfinite()
    assert torch.equal(final[judged], last_judged[judged])
    assert not torch.equal(early[judged], last_judged[judged])


def test_two_parts_share_one_scout(coloured):
    assert tiny_run(coloured, "rebalance+inferred-domains").events.event.tolist() == ["scout"]
    with pytest.raises(InputError, match="at least 2 training images"):
        tiny_run(replace(coloured, train=coloured.train[:1]), "rex+inferred-domains")


def test_trust_is_bayes_rule():
    logits, prior = torch.tensor([[2.0, 0.0, -1.0]]), torch.tensor([[0.1, 0.7, 0.2]])
    true = logits.exp()[0] * prior[0]
    written_as_2 = true * torch.tensor([0.15, 0.15, 0.7])
    found = trust(logits, torch.tensor([2]), prior.log(), torch.tensor(0.3))
    assert found.item() == pytest.approx(written_as_2[2] / written_as_2.sum())


@pytest.mark.parametrize("seed", range(3))
def test_the_contrastive_term(seed):
    torch.manual_seed(seed)
    features, weights = torch.randn(12, 5), 1 + torch.rand(12)
    labels, guesses, total = torch.randint(3, (12,)), torch.randint(2, (12,)), 0
    for i in range(12):
        near = {
            j: math.exp(cosine_similarity(features[i], features[j], 0) / TEMPERATURE)
            for j in range(12)
            if j != i
        }
        partners = [j for j in near if labels[j] == labels[i] and guesses[j] != guesses[i]]
        for j in partners:
            total -= (
                weights[i] * weights[j] / weights[partners].sum() * math.log(near[j] / sum(near.values()))
            )
    assert contrast(features, labels, guesses, weights).item() == pytest.approx(float(total) / 12, rel=1e-4)


def test_the_margins_are_the_log_shares_of_what_is_drawn(coloured):
    trainer = tiny_trainer(coloured, "rebalance", advance=1, doubt=False, contrast_weight=0)
    guesses, (_, labels, domains, *_) = trainer.parts[-1].guesses.tolist(), coloured.train.columns()
    groups = list(zip(guesses, labels.tolist(), strict=True))
    weights = torch.tensor([Counter(groups)[group] ** -0.5 for group in groups])
    shares = torch.zeros(10, 10)
    for group, weight, domain in zip(groups, weights, domains, strict=True):
        shares[group] += weight / weights[domains == domain].sum()
    shares[shares == 0] = shares[shares > 0].min()
    batch = trainer.data.batch(1, 8)
    logits = copy.deepcopy(trainer.network)(batch.images) + shares[torch.tensor(guesses)[batch.rows]].log()
    trainer.advance()
    assert trainer.losses[1].item() == pytest.approx(cross_entropy(logits, batch.labels).item(), rel=1e-4)


def test_jtt_draws_the_mistakes_more_often(coloured):
    trainer = tiny_trainer(coloured, "jtt", advance=1, jtt_length=0.5, jtt_weight=7)
    wrong, first = trainer.parts[-1].guesses != coloured.train.labels, coloured.train.domains == 0
    chances = trainer.data.chances()
    assert (chances[first & wrong].mean() / chances[first & ~wrong].mean()).item() == pytest.approx(7)
    assert trainer.events[0]["scout_steps"] == 10


def test_a_scout_leaves_the_networks_start_alone(coloured):
    plain = tiny_trainer(coloured, "erm")
    for method, options in {"jtt": {}, "rebalance": {"scout": "network"}, "inferred-domains": {}}.items():
        trainer = tiny_trainer(coloured, method, **options)
        trainer.parts[-1].before_training(trainer)
        assert same(trainer.network, plain.network)


@pytest.mark.parametrize(("precision", "kind"), [("float32", torch.float32), ("bf16", torch.bfloat16)])
def test_lffs_twin_has_the_runs_precision(coloured, precision, kind, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    trainer, seen = tiny_trainer(coloured, "lff", precision=precision), []
    first = next(each for each in trainer.parts[-1].twin.modules() if isinstance(each, torch.nn.Conv2d))
    first.register_forward_hook(lambda _layer, _inputs, output: seen.append(output.dtype))
    trainer.advance()
    assert seen == [kind]


def test_lff_is_its_algorithm_1(coloured):
    trainer = tiny_trainer(coloured, "lff", schedule="constant")
    networks = [copy.deepcopy(trainer.network) for _ in range(2)]
    optimizer = torch.optim.Adam([weight for each in networks for weight in each.parameters()], 0.01)
    for step in range(4):
        batch = trainer.data.batch(step, 8)
        own, twin = (cross_entropy(each(batch.images), batch.labels, reduction="none") for each in networks)
        optimizer.zero_grad()
        ((twin / (twin + own)).detach() * own + (-twin).exp().detach() ** 0.7 * twin).mean().backward()
        optimizer.step()
        trainer.advance()
    for ours, theirs in zip((trainer.network, trainer.parts[-1].twin), networks, strict=True):
        torch.testing.assert_close(ours.head.weight, theirs.head.weight, atol=1e-4, rtol=0)


def test_rebalance_finds_the_conflicting_samples_and_beats_erm():
    data = biased()
    erm, rebalanced = (tiny_run(data, method, **QUICK) for method in ("erm", "rebalance"))
    conflicting = (data.train.attributes != data.train.labels).numpy()
    found = conflicting[rebalanced.flags.row].sum()
    assert found / len(rebalanced.flags) > 0.7
    assert found / conflicting.sum() > 0.8
    assert rebalanced.result["test_accuracy"] > erm.result["test_accuracy"] + 0.1


def test_wrong_labels_are_trusted_less_than_conflicting_samples():
    data, true = biased(label_noise=0.1), biased().train.labels
    flags = tiny_run(data, "rebalance", **QUICK).flags
    wrong = (data.train.labels != true).numpy()[flags.row]
    assert flags.trust[wrong].mean() < flags.trust[~wrong].mean() - 0.3


@pytest.mark.parametrize("method", ["rebalance", "jtt", "lff", "evil+inferred-domains"])
def test_colours_validation_and_test_are_never_seen(coloured, method):
    def scrambled(split):
        return replace(split, labels=split.labels.flip(0))

    blind = replace(
        coloured,
        train=replace(coloured.train, attributes=0 * coloured.train.attributes),
        validation=scrambled(coloured.validation),
        test=scrambled(coloured.test),
    )
    assert same(tiny_run(coloured, method).model, tiny_run(blind, method).model)


@pytest.mark.parametrize("method", ["evil", "irm", "rex", "dro", "evil+rebalance"])
def test_inferred_domains_let_a_single_pool_do(coloured, method):
    pool = replace(coloured, train=replace(coloured.train, domains=0 * coloured.train.domains))
    with pytest.raises(InputError, match=r"\+inferred-domains"):
        tiny_run(pool, method)
    trainer = tiny_trainer(pool, f"{method}+inferred-domains", advance=20)
    assert torch.equal(trainer.data.domains.bool(), trainer.parts[-1].guesses != pool.train.labels)
    assert same(trainer.network, tiny_trainer(coloured, f"{method}+inferred-domains", advance=20).network)


@pytest.mark.parametrize("all_right", [True, False])
def test_an_inferred_domain_is_never_too_small_for_a_batch(coloured, all_right):
    trainer = tiny_trainer(coloured, "inferred-domains")
    part, labels = trainer.parts[-1], coloured.train.labels
    part.guesses, part.chances = labels + (not all_right), torch.linspace(0, 1, len(labels))
    part.before_training(trainer)
    assert trainer.data.members[1].tolist() == list(range(8 if all_right else len(labels) - 8))


def test_names_and_clashes():
    assert method_name("Inferred-Domains+rebalance+EVIL") == "evil+inferred-domains+rebalance"
    for method, reason in {"rebalance+mixup": "blend", "jtt+lff": "one sampler"}.items():
        with pytest.raises(InputError, match=reason):
            method_name(method)


def test_noise_and_fewer_samples_change_only_what_they_should():
    clean, noisy, following = (
        biased(),
        biased(label_noise=0.1),
        biased(label_noise=0.1, colour_follows="label"),
    )
    assert (noisy.train.labels != clean.train.labels).sum() == 360
    assert torch.equal(noisy.train.images, clean.train.images)
    assert torch.equal(noisy.test.labels, clean.test.labels)
    first = following.train[following.train.domains == 0]
    assert torch.equal(first.attributes, first.labels)
    assert biased(samples=50).train.domains.bincount().tolist() == [50, 50]
    tuning = biased(test_on="validation")
    assert set(tuning.test.sources.tolist()) == set(clean.validation.sources.tolist())


@pytest.mark.parametrize("method", ["evil+rebalance+inferred-domains+sam", "rigl+lff+mtl", "sfp+jtt+swad"])
def test_samplers_conform_with_other_parts(method):
    assert evil_lib.check(method).all(axis=None)


def test_inferred_domains_keep_their_own_scout_when_resumed_beside_jtt(coloured):
    trainer, resumed = (tiny_trainer(coloured, "inferred-domains+jtt", advance=steps) for steps in (1, 0))
    for part, stored in zip(resumed.parts, trainer.parts, strict=True):
        part.load_state_dict(stored.state_dict())
    resumed.begin()
    assert torch.equal(resumed.data.domains, trainer.data.domains)
