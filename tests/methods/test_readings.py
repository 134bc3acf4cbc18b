"""The options that read an equation of the papers in another way, each against a slow reference."""

import copy

import numpy as np
import pytest
import torch
from helpers import linear_trainer, same, tiny_run, tiny_trainer
from torch.nn.functional import cross_entropy

from evil_lib.randomness import stream
from evil_lib.sparsity.masks import swap_share


@pytest.mark.parametrize("method", ["evil", "evil-random-recall"])
@pytest.mark.parametrize("reject", ["gradient", "sensitivity", "magnitude"])
def test_the_rejected_weights_are_the_kept_ones_with_the_least_score(coloured, method, reject):
    trainer = tiny_trainer(coloured, method, advance=5, score_samples=16, reject=reject)
    network, before = copy.deepcopy(trainer.network), trainer.network.featurizer.masks
    _, batch = trainer.data.draw(16, stream(0, "swap", 5), batches=2)
    network.zero_grad()
    cross_entropy(network(batch.images), batch.labels).backward()
    trainer.advance()
    for name, weight in network.featurizer.prunable().items():
        score = {"gradient": weight.grad, "sensitivity": weight * weight.grad, "magnitude": weight}[reject]
        kept, sizes = before[name].flatten().nonzero().flatten().tolist(), score.abs().flatten().tolist()
        least = sorted(kept, key=sizes.__getitem__)[: int(swap_share(5, 0.2, 20) * len(kept))]
        rejected = before[name] & ~trainer.network.featurizer.masks[name]
        assert rejected.flatten().nonzero().flatten().tolist() == sorted(least) != []


@pytest.mark.parametrize(("period", "steps"), [(1, range(5, 20)), (7, [7, 14])])
def test_a_period_in_steps(coloured, period, steps):
    run = tiny_run(coloured, "evil", swap_period=period, swap_every=0.5, score_samples=4)
    swaps = run.events[run.events.event == "swap"]
    assert swaps.step.tolist() == list(steps)
    assert swaps.swapped.iloc[:-1].gt(0).all()


def test_the_released_variant_takes_a_period_in_steps_too(coloured):
    in_steps, as_share = (
        tiny_run(coloured, "evil-released", **o) for o in ({"swap_period": 5}, {"swap_every": 0.25})
    )
    assert same(in_steps.model, as_share.model)


def test_the_hard_maximum_descends_the_worst_domain_alone():
    trainer = linear_trainer("dro", dro_hard=True, optimizer="sgd", lr=0.5)
    network, batch, worst = copy.deepcopy(trainer.network), trainer.data.batch(), set()
    slow = torch.optim.SGD(network.parameters(), 0.5, 0.9)
    for _ in range(8):
        risks = [cross_entropy(network(batch.images[n : n + 6]), batch.labels[n : n + 6]) for n in (0, 6, 12)]
        worst.add(risks.index(max(risks)))
        slow.zero_grad()
        max(risks).backward()
        slow.step()
        trainer.advance()
    torch.testing.assert_close(trainer.network.state_dict(), network.state_dict())
    assert len(worst) > 1


def coming_pass(trainer):
    """The features, the head and the labels of the step that the trainer is about to take."""
    network, batch = copy.deepcopy(trainer.network), trainer.data.batch(trainer.step, 8)
    return network.featurizer(batch.images).detach(), network.head.requires_grad_(False), batch.labels


@pytest.mark.parametrize("bound", ["eq9", "eq10", "eq11", "range"])
def test_the_bounds_of_eq_9_to_11_with_eta_at_twice_the_error(coloured, bound):
    trainer = tiny_trainer(coloured, "sfp", bound=bound, eta_rule="2e", prior=0.7)
    previous, partly_flagged = None, 0
    for step in range(8):
        features, head, labels = coming_pass(trainer)
        losses = cross_entropy(head(features), labels, reduction="none")
        errors = (head(features).softmax(1) - torch.eye(10)[labels]).square().sum(1).sqrt()
        mean = losses.mean()
        eq10 = abs(mean - 0.12)
        eq9, eq11 = (
            (0, 0)
            if previous is None
            else (abs(previous - 0.12), abs(previous - 0.12) - abs(mean - previous))
        )
        low, high = {"eq9": (0, eq9), "eq10": (0, eq10), "eq11": (0, eq11), "range": (min(eq10, eq11), eq9)}[
            bound
        ]
        terms = [2 * errors[n] * features[n].abs().mean() for n in range(16) if low <= losses[n] < high]
        trainer.advance()
        assert trainer.losses[step] == pytest.approx(float(mean + sum(terms) / max(1, len(terms))), rel=1e-5)
        previous, partly_flagged = mean, partly_flagged + (0 < len(terms) < 16)
    assert partly_flagged >= 2


def test_the_flagged_samples_alone_lose_their_smallest_singular_values(coloured):
    trainer = tiny_trainer(coloured, "sfp-svd", advance=11, eta=0, svd_rank=2, svd_period=1)
    for step in range(11, 15):
        features, head, labels = coming_pass(trainer)
        whole = cross_entropy(head(features), labels, reduction="none")
        flagged = whole < trainer.parts[0].delta
        left, values, right = np.linalg.svd(features[flagged].double().numpy(), full_matrices=False)
        features[flagged] = torch.tensor(
            sum(values[i] * np.outer(left[:, i], right[i]) for i in range(2))
        ).float()
        trainer.advance()
        assert 2 < flagged.sum() < 16
        assert trainer.losses[step] == pytest.approx(float(cross_entropy(head(features), labels)), rel=1e-4)
        assert trainer.losses[step] > whole.mean()


def test_until_the_pruning_the_truncating_variant_is_sfp(coloured):
    plain, truncating = (tiny_trainer(coloured, method, advance=10).network for method in ("sfp", "sfp-svd"))
    assert same(plain, truncating)
