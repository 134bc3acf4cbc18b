"""Each objective, and SAM, against a plain loop written out in full."""

import copy

import pytest
import torch
from helpers import linear_trainer, same, tiny_run, tiny_trainer
from torch import nn
from torch.nn.functional import cross_entropy

from evil_lib import InputError, penalties


def slow_irm(logits, labels):
    scale = torch.ones((), dtype=logits.dtype, requires_grad=True)
    even, odd = (
        torch.autograd.grad(
            cross_entropy(logits[half::2] * scale, labels[half::2]), scale, create_graph=True
        )[0]
        for half in (0, 1)
    )
    return even * odd


def slow_rex(risks):
    mean = sum(risks) / len(risks)
    return sum((risk - mean) ** 2 for risk in risks) / len(risks)


@pytest.mark.parametrize("seed", range(3))
def test_penalties_and_their_gradients_on_unequal_interleaved_domains(seed):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(40, 4, generator=generator, dtype=torch.float64, requires_grad=True)
    labels, domains = (
        torch.randint(4, (40,), generator=generator),
        5 * torch.randint(3, (40,), generator=generator),
    )
    groups = [(logits[domains == d], labels[domains == d]) for d in (0, 5, 10)]
    expected = {
        penalties.irm: sum(slow_irm(*group) for group in groups) / 3,
        penalties.rex: slow_rex([cross_entropy(*group) for group in groups]),
    }
    for penalty, slow in expected.items():
        value = penalty(logits, labels, domains)
        torch.testing.assert_close(value, slow)
        torch.testing.assert_close(
            *(torch.autograd.grad(v, logits, retain_graph=True) for v in (value, slow))
        )


def test_penalties_refuse_what_they_cannot_compute():
    logits, labels = torch.zeros(3, 2), torch.zeros(3, dtype=torch.long)
    with pytest.raises(InputError, match="2 samples of each domain"):
        penalties.irm(logits, labels, torch.tensor([0, 0, 1]))
    with pytest.raises(InputError, match="shapes"):
        penalties.rex(logits, labels, torch.tensor([0, 1]))


@pytest.mark.parametrize("sam", [False, True])
@pytest.mark.parametrize("objective", ["erm", "irm", "rex", "dro"])
def test_eight_steps_match_a_plain_loop(objective, sam):
    options = {"dro_eta": 0.5, "rho": 0.1, "irm_start": 3 / 8, "rex_start": 3 / 8}
    trainer = linear_trainer(objective + "+sam" * sam, **options)
    network, plain, data = trainer.network, copy.deepcopy(trainer.network), trainer.data

    def backward(batch, step, weights):
        groups = list(zip(plain(batch.images).split(6), batch.labels.split(6), strict=True))
        risks = torch.stack([cross_entropy(*group) for group in groups])
        weights = weights * (0.5 * risks.detach()).exp()
        weights = weights / weights.sum()
        plain.zero_grad()
        {
            "erm": risks.mean(),
            "irm": risks.mean() + (100 if step >= 3 else 1) * sum(slow_irm(*group) for group in groups) / 3,
            "rex": risks.mean() + (10 if step >= 3 else 1) * slow_rex(risks),
            "dro": weights @ risks,
        }[objective].backward()
        return weights

    weights = torch.ones(3, dtype=torch.float64)
    for step in range(8):
        trainer.advance()
        if step == 0 or (step == 3 and objective in ("irm", "rex")):
            optimizer = torch.optim.Adam(plain.parameters(), lr=0.05)
        next_weights = backward(data.batch(step, 6), step, weights)
        if sam:
            start = copy.deepcopy(plain.state_dict())
            norm = sum(p.grad.square().sum() for p in plain.parameters()).sqrt()
            for parameter in plain.parameters():
                parameter.data += 0.1 * parameter.grad / norm
            backward(data.batch(step, 6), step, weights)
            plain.load_state_dict(start)
        optimizer.step()
        weights = next_weights
    torch.testing.assert_close(network.state_dict(), plain.state_dict(), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "method", ["erm", "dro", "evil+rex", "sfp", "mixup", "mixstyle", "mtl", "sagnet", "sparseirm"]
)
def test_sam_with_no_radius_is_the_base_step_batchnorm_included(coloured, method):
    assert same(tiny_run(coloured, method).model, tiny_run(coloured, f"{method}+sam", rho=0).model)


def test_sams_second_pass_replays_dropout(coloured):
    trainers = [tiny_trainer(coloured, "erm"), tiny_trainer(coloured, "sam", rho=0)]
    for trainer in trainers:
        trainer.network.featurizer.module.append(nn.Dropout())
        trainer.advance()
    assert same(*(trainer.network for trainer in trainers))


def test_sam_perturbs_only_kept_weights_and_by_the_full_radius(coloured):
    trainer = tiny_trainer(coloured, "evil+sam", advance=6, swap_every=0.5, rho=0.3)
    network, seen = trainer.network, []
    network.head.register_forward_hook(
        lambda *_: seen.append({name: weight.detach().clone() for name, weight in network.named_parameters()})
    )
    trainer.advance()
    moved = {name: seen[1][name] - seen[0][name] for name in seen[0]}
    assert torch.cat([step.flatten() for step in moved.values()]).norm() == pytest.approx(0.3, rel=1e-4)
    for name, mask in network.featurizer.masks.items():
        assert not moved[f"featurizer.module.{name}"][~mask].any()
