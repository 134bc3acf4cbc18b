"""What sets each objective apart from ERM, against a slow and obvious reference."""

import copy
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from helpers import linear_trainer, objective_of, same, state, tiny_run, tiny_trainer
from torch.nn.functional import cross_entropy

from evil_lib import InputError, penalties
from evil_lib.methods.objectives.forward import (
    challenge,
    mix_styles,
    separate,
    with_random_content,
    with_random_style,
)
from evil_lib.randomness import seeded
from evil_lib.training.evaluation import logits_of

close = torch.testing.assert_close


def gradients(loss, module):
    return list(torch.autograd.grad(loss, list(module.parameters())))


def task_gradients(trainer):
    return list(trainer.gradients(trainer.data.batch(), dict(trainer.network.named_parameters())).values())


@pytest.mark.parametrize("seed", range(3))
def test_coral_and_mmd_on_unequal_interleaved_domains(seed):
    torch.manual_seed(seed)
    features, domains = torch.randn(25, 7, dtype=torch.float64), 4 * (torch.rand(25) < 0.4)
    a, b = features[domains == 0], features[domains == 4]
    close(
        penalties.coral(features, domains),
        ((a.mean(0) - b.mean(0)) ** 2).mean() + ((a.T.cov() - b.T.cov()) ** 2).mean(),
    )

    def kernel(first, second):
        distances = torch.stack([(x - y).square().sum() for x in first for y in second])
        return sum((-(10.0**power) * distances).exp().mean() for power in range(-3, 4))

    close(penalties.mmd(features, domains), kernel(a, a) + kernel(b, b) - 2 * kernel(a, b))
    with pytest.raises(InputError, match="at least 2 domains"):
        penalties.mmd(features, 0 * domains)


def test_mixup_blends_images_and_losses_of_two_different_domains():
    images, labels = torch.eye(4, dtype=torch.float64)[:3].repeat_interleave(6, 0), torch.arange(18) // 6
    trainer = linear_trainer("mixup", images, labels, mixup_alpha=2)
    forward = objective_of(trainer)(trainer.network, trainer.data.batch())
    blends = forward.batch.images[:, :3]  # an image is its domain's one-hot vector, and so is its label
    assert ((blends > 0).sum(1) == 2).all()
    assert ((blends > 0).sum(0) == 12).all()
    close(forward.losses, cross_entropy(forward.logits, blends, reduction="none"))


def test_mldg_adds_the_held_out_gradient_after_a_step_of_adam():
    trainer = linear_trainer("mldg", mldg_weight=0.7)
    images, labels = (values.split(6) for values in trainer.data.batch()[:2])
    with seeded(0, "step", 0):
        *others, held_out = torch.randperm(3).tolist()
    total = [0] * 4
    for domain in others:
        inner = copy.deepcopy(trainer.network)
        cross_entropy(inner(images[domain]), labels[domain]).backward()
        torch.optim.Adam(inner.parameters(), lr=0.05).step()
        outer = gradients(cross_entropy(inner(images[held_out]), labels[held_out]), inner)
        total = [t + (w.grad + 0.7 * g) / 3 for t, w, g in zip(total, inner.parameters(), outer, strict=True)]
    close(task_gradients(trainer), total)


@pytest.mark.parametrize("method", ["dann", "mldg"])
def test_sgds_rate_does_not_reach_a_parts_adam(coloured, method):
    run = tiny_run(coloured, method, steps=60, optimizer="sgd", lr=0.1, **{f"{method}_weight": 1})
    assert run.result["validation_accuracy"] > 0.35


def test_miros_reference_is_from_before_a_pruning_that_zeroes(coloured):
    reference = objective_of(tiny_trainer(coloured, "evil-released+miro", advance=5)).reference
    assert all(weight.all() for weight in reference.featurizer.module.block3.conv.parameters())


def test_mldg_learns_with_two_domains(coloured):
    assert tiny_run(coloured, "mldg", steps=60).result["validation_accuracy"] > 0.6


@pytest.mark.parametrize("method", ["dann", "cdann"])
def test_the_discriminator_descends_the_loss_that_the_network_ascends(method):
    trainer = linear_trainer(method, dann_weight=3)
    network, part = copy.deepcopy(trainer.network), copy.deepcopy(objective_of(trainer))
    images, labels, domains, _ = trainer.data.batch()
    optimizers = [torch.optim.Adam(each.parameters(), lr=0.05, betas=(0.5, 0.9)) for each in (network, part)]
    for _ in range(3):
        trainer.advance()
        features = network.featurizer(images)
        if method == "dann":
            domain_loss = cross_entropy(part.discriminator(features), domains)
        else:
            logits = part.discriminator(features + part.classes.weight[labels])
            domain_loss = sum(cross_entropy(logits[labels == y], domains[labels == y]) for y in range(3)) / 3
        task = cross_entropy(network.head(features), labels) - 3 * domain_loss
        task.backward(inputs=list(network.parameters()), retain_graph=True)
        domain_loss.backward(inputs=list(part.parameters()))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    close(state(trainer.network), state(network))
    close(state(objective_of(trainer)), state(part))


def test_mtl_shows_the_head_its_domains_running_mean_and_no_noise():
    trainer = linear_trainer("mtl", mtl_update=0.75)
    network, batch = trainer.network, trainer.data.batch()
    first = network.featurizer(batch.images).detach().view(3, 6, 5).mean(1)
    trainer.advance()
    features = network.featurizer(batch.images)
    second, head = features.view(3, 6, 5).mean(1), network.head
    means = 0.75 * second + 0.25 * 0.75 * first
    close(
        objective_of(trainer)(network, batch).logits, head.own(features) + head.marginal(means)[batch.domains]
    )
    close(network(batch.images), head.own(features) + head.marginal(second)[batch.domains])


@pytest.mark.parametrize("method", ["arm", "mtl"])
def test_a_prediction_depends_on_its_own_domains_images_only_and_not_on_their_order(coloured, method):
    model, split = tiny_run(coloured, method).model, coloured.validation
    split = split[split.labels.argsort()]
    own, supports = split.domains == 0, []
    blanked = replace(split, images=split.images * own[:, None, None, None])
    assert torch.equal(logits_of(model, split)[own], logits_of(model, blanked)[own])
    assert not torch.allclose(model(split.inputs[:8])[0], model(split.inputs[:1])[0])
    model.register_forward_pre_hook(lambda _, inputs: supports.append(inputs[0][:8]))
    logits_of(model, split)
    classes = {int(split.labels[(split.inputs == image).flatten(1).all(1)]) for image in supports[0]}
    assert len(classes) > 3  # in the split's order they would be one or two


def test_arms_context_network_is_trained(coloured):
    start, end = tiny_trainer(coloured, "arm").network, tiny_run(coloured, "arm").model
    first, last = (network.featurizer.module.block1.conv.context[0].weight for network in (start, end))
    assert (first - last).abs().mean() > 0.01


def test_sagnet_swaps_style_and_content_apart():
    torch.manual_seed(0)
    features = torch.randn(8, 50) * torch.arange(1, 9)[:, None] + torch.arange(8)[:, None]
    content, mean, _ = separate(features)
    restyled, refilled = separate(with_random_style(features)), separate(with_random_content(features))
    close(restyled[0], content, atol=1e-4, rtol=0)
    close(refilled[1], mean, atol=1e-4, rtol=0)
    assert not torch.allclose(restyled[1], mean, atol=0.1)
    assert not torch.allclose(refilled[0], content, atol=0.1)


def test_sagnets_three_phases_move_what_they_should():
    trainer, moved = linear_trainer("sagnet"), []
    modules = {
        "f": trainer.network.featurizer,
        "h": trainer.network.head,
        "s": objective_of(trainer).style_head,
    }
    update = trainer.update

    def watched(rates):
        before = {name: state(module) for name, module in modules.items()}
        update(rates)
        moved.append("".join(name for name in modules if not same(modules[name], before[name])))

    trainer.update = watched
    trainer.advance()
    assert moved == ["fh", "s", "f"]


def test_sagnets_adversary_makes_the_style_say_less_of_the_class():
    def confusion(weight):
        trainer = linear_trainer("sagnet", steps=150, lr=0.02, sagnet_weight=weight)
        for _ in range(150):
            trainer.advance()
        features = with_random_content(trainer.network.featurizer(trainer.data.batch().images))
        return -objective_of(trainer).style_head(features).log_softmax(1).mean()

    assert np.log(3) <= confusion(10) < confusion(0) - 0.05


def test_rsc_mutes_the_most_telling_features_of_the_samples_that_lose_most():
    torch.manual_seed(0)
    head, features, labels = torch.nn.Linear(9, 3), torch.rand(12, 9), torch.arange(12) % 3
    muted = torch.ones(12, 9, dtype=torch.bool).scatter(1, head.weight[labels].topk(3).indices, False)
    falls = (head(features).softmax(1) - head(features * muted).softmax(1))[range(12), labels]
    expected = torch.ones_like(muted)
    expected[falls.topk(4).indices] = muted[falls.topk(4).indices]
    assert torch.equal(challenge(head, features, labels, 1 / 3, 1 / 3), expected)
    trainer = linear_trainer("rsc")
    forward = objective_of(trainer)(trainer.network, trainer.data.batch())
    assert (forward.logits != trainer.network(forward.batch.images)).any(1).sum() == 6


def test_mixstyle_blends_statistics_and_passes_no_gradient_through_them():
    torch.manual_seed(0)
    maps = (torch.randn(2, 3, 4, 4) * torch.rand(2, 3, 1, 1) + torch.randn(2, 3, 1, 1)).requires_grad_()
    mixed = mix_styles(maps, torch.tensor([0.25, 1]), torch.tensor([1, 0]))
    for statistic in (torch.mean, torch.std):
        before, after = statistic(maps, (2, 3)), statistic(mixed, (2, 3))
        close(after, torch.stack([0.25 * before[0] + 0.75 * before[1], before[1]]), atol=1e-3, rtol=0)
    assert not torch.autograd.grad(mixed[0].sum(), maps)[0][1].any()


def test_mixstyle_acts_after_a_resnets_first_three_stages_and_in_training_only(coloured):
    stages = objective_of(tiny_trainer(coloured, "mixstyle", network="test_resnet", pretrained=False)).stages
    assert stages == ["backbone.layer1", "backbone.layer2", "backbone.layer3"]
    plain, model = tiny_run(coloured, "erm").model, tiny_run(coloured, "mixstyle").model
    assert same(plain, tiny_run(coloured, "mixstyle", mixstyle_chance=0).model)
    assert not same(plain, model)
    assert torch.equal(model(coloured.test.inputs), model(coloured.test.inputs))


def test_miro_holds_every_stage_to_the_network_at_the_end_of_its_warm_up(coloured):
    trainer = tiny_trainer(coloured, "miro", advance=4, miro_weight=2)
    reference = copy.deepcopy(trainer.network).eval()
    assert same(reference, tiny_trainer(coloured, "erm", advance=4).network)
    ours = theirs = (batch := trainer.data.batch(4, 8)).images
    network = copy.deepcopy(trainer.network)
    expected = cross_entropy(network(ours), batch.labels)
    for name in ("block1", "block2", "block3"):
        ours, theirs = (
            getattr(n.featurizer.module, name)(x) for n, x in ((network, ours), (reference, theirs))
        )
        expected = expected + 2 * ((ours - theirs).square().mean() / 0.1 + np.log(0.1)) / 2
    start = objective_of(trainer).variances[0].clone()
    trainer.advance()
    assert trainer.losses[4] == pytest.approx(expected.item(), rel=1e-4)
    lr = float(trainer.optimizers.main.param_groups[0]["lr"])
    close((objective_of(trainer).variances[0] - start).abs(), torch.full_like(start, 10 * lr))
    trainer.advance()
    assert same(objective_of(trainer).reference, reference)


@pytest.mark.parametrize("penalty", [penalties.coral, penalties.mmd])
def test_many_domains_give_the_mean_over_their_pairs(penalty):
    torch.manual_seed(0)
    domains = torch.arange(23) % 5
    features = (torch.randn(23, 3, dtype=torch.float64) + domains[:, None] / 4).requires_grad_()
    pairs = [(domains == a) | (domains == b) for a, b in combinations(range(5), 2)]
    wanted = torch.stack([penalty(features[rows], domains[rows]) for rows in pairs]).mean()
    found = penalty(features, domains)
    close(found, wanted)
    close(*(torch.autograd.grad(each, features) for each in (found, wanted)))


def in_domains(data, count):
    train = replace(data.train, domains=torch.arange(len(data.train)) % count)
    return replace(data, train=train, domains=tuple(map(str, range(count))))


@pytest.mark.parametrize("method", ["coral", "mmd", "mldg"])
def test_a_steps_operations_grow_no_faster_than_its_domains(coloured, method):
    def cost(domains):
        trainer = tiny_trainer(in_domains(coloured, domains), method, batch_size=2, width=2)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            trainer.advance()
        names = [event.name for event in profile.events()]
        return names.count("aten::mm"), names.count("aten::convolution_backward")

    assert cost(10) == cost(30)


def test_comparing_too_many_samples_is_refused_at_once(coloured, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2**29))
    with pytest.raises(InputError, match="batch_size=2000"):
        tiny_run(coloured, "mmd", batch_size=2000, width=1)
