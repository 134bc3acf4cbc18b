"""Each analysis against an explicit calculation on a small float64 network."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import same, state
from torch import nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from evil_lib import InputError, analysis
from evil_lib.analysis.curvature import lanczos_quadrature, smoothed
from evil_lib.analysis.loss_tracking import score_threshold
from evil_lib.sparsity import Masked, first_masks


class Case:
    """A masked network with BatchNorm and dropout, and its loss as a function of one flat vector."""

    def __init__(self, samples=300):
        torch.manual_seed(0)
        layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Tanh(), nn.Flatten(), nn.Dropout(), nn.Linear(8, 6)
        self.model = nn.Sequential(Masked(nn.Sequential(*layers)), nn.Tanh(), nn.Linear(6, 3)).double()
        masked = self.model[0]
        masked.set_masks(first_masks(masked.prunable(), 0.5))
        self.inputs, self.labels = (
            torch.randn(samples, 1, 4, 4, dtype=torch.float64),
            torch.randint(3, (samples,)),
        )
        self.domains = torch.randint(3, (samples,))
        self.model(self.inputs)

        self.dense = copy.deepcopy(self.model).eval()
        self.dense[0].set_masks({})
        self.shapes = {name: weight.shape for name, weight in self.dense.named_parameters()}
        pieces = {name: torch.ones(shape, dtype=torch.bool) for name, shape in self.shapes.items()}
        self.prunable = torch.cat(
            [piece.flatten() & (name == "0.module.5.weight") for name, piece in pieces.items()]
        )
        pieces["0.module.5.weight"] = masked.masks["5.weight"]
        self.kept = torch.cat([piece.flatten() for piece in pieces.values()])
        self.point = nn.utils.parameters_to_vector(self.dense.parameters()).detach() * self.kept

    def loss(self, vector, rows=slice(None)):
        pieces = vector.split([shape.numel() for shape in self.shapes.values()])
        weights = {
            name: piece.reshape(shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }
        return cross_entropy(functional_call(self.dense, weights, self.inputs[rows]), self.labels[rows])

    def gradient(self, rows=slice(None)):
        return torch.func.grad(self.loss)(self.point, rows)

    def chosen(self, over):
        return self.kept if over == "kept" else torch.ones_like(self.kept)


@pytest.fixture(scope="module")
def case():
    return Case()


def test_gradient_variance(case):
    gradients = np.stack([case.gradient(case.domains == domain) for domain in range(3)])
    expected = {}
    for name, chosen in (("kept", case.kept & case.prunable), ("pruned", ~case.kept)):
        columns = gradients[:, chosen.numpy()]
        expected[f"variance_{name}"] = np.mean([np.var(column) for column in columns.T])
        expected[f"relative_variance_{name}"] = expected[f"variance_{name}"] / np.mean(columns**2)
    assert expected["variance_pruned"] > 0
    measured = analysis.gradient_variance(case.model, case.inputs, case.labels, case.domains)
    assert {name: measured[name] for name in expected} == pytest.approx(expected, rel=1e-9)


def test_the_noise_floor_is_the_variance_of_shuffled_domains(case):
    def mean_over_shuffles(domains_of):
        orders = [torch.randperm(300, generator=torch.Generator().manual_seed(seed)) for seed in range(40)]
        rows = [
            analysis.gradient_variance(case.model, case.inputs[o], case.labels[o], domains_of(o))
            for o in orders
        ]
        return {name: np.mean([row[name] for row in rows]) for name in rows[0]}

    equal, different = (
        mean_over_shuffles(lambda _: case.domains),
        mean_over_shuffles(lambda o: case.labels[o]),
    )
    for name in ("kept", "pruned"):
        assert equal[f"noise_{name}"] == pytest.approx(equal[f"variance_{name}"], rel=0.2)
        assert different[f"noise_{name}"] < 0.1 * different[f"variance_{name}"]


@pytest.mark.parametrize("over", ["kept", "all"])
def test_sharpness(case, over):
    direction = case.gradient() * case.chosen(over)
    expected = case.loss(case.point + 0.2 * direction / direction.norm()) - case.loss(case.point)
    assert analysis.sharpness(case.model, case.inputs, case.labels, 0.2, over) == pytest.approx(
        float(expected)
    )


@pytest.mark.parametrize("over", ["kept", "all"])
def test_the_spectrum_matches_the_explicit_hessian(case, over):
    chosen = case.chosen(over)  # the 300 samples also make two batches of unequal size
    exact = torch.linalg.eigvalsh(torch.autograd.functional.hessian(case.loss, case.point)[chosen][:, chosen])
    spectra = [
        analysis.hessian_spectrum(case.model, case.inputs, case.labels, over, 30, seed) for seed in range(4)
    ]
    for spectrum in spectra:
        assert spectrum.top == pytest.approx(exact.flip(0)[:5].tolist(), rel=1e-3)
        assert spectrum.ratio == pytest.approx(float(exact[-1] / exact[-5]), rel=1e-3)

    def share_below(spectrum, cut):
        grid, density = spectrum.density.eigenvalue, spectrum.density.density
        return density[grid < cut].sum() * (grid[1] - grid[0])

    assert [share_below(spectrum, math.inf) for spectrum in spectra] == pytest.approx([1] * 4, abs=1e-3)
    for cut in (float(exact[-1]) * share for share in (-0.1, 0.1, 0.4)):
        estimate = np.mean([share_below(spectrum, cut) for spectrum in spectra])
        assert estimate == pytest.approx(float((exact < cut).double().mean()), abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_the_density_of_a_small_matrix_is_its_exact_one(seed):
    generator = torch.Generator().manual_seed(seed)
    half = torch.randn(20, 20, dtype=torch.float64, generator=generator)
    values, vectors = torch.linalg.eigh(half + half.T)
    evenly = vectors.sum(dim=1)  # with an equal share along each eigenvector, no chance is left
    found = smoothed(*lanczos_quadrature(half + half.T, evenly, 20), float(values[-1]), 20)
    exact = smoothed(values.numpy(), np.full(20, 1 / 20), float(values[-1]), 20)
    np.testing.assert_allclose(found, exact, atol=1e-8)


@pytest.mark.parametrize(
    "make_layer", [lambda: nn.GroupNorm(1, 2), lambda: nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)]
)
def test_the_spectrum_passes_through_embeddings_groupnorm_and_attention(make_layer):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 4), make_layer(), nn.Flatten(), nn.Linear(8, 3)).double().eval()
    model[1].requires_grad_(False)
    tokens, labels = torch.randint(5, (30, 2)), torch.randint(3, (30,))

    def loss(vector):
        weights = {
            "0.weight": vector[:20].view(5, 4),
            "3.weight": vector[20:44].view(3, 8),
            "3.bias": vector[44:],
        }
        return cross_entropy(functional_call(model, weights, tokens), labels)

    point = torch.cat([weight.detach().flatten() for weight in model.parameters() if weight.requires_grad])
    with sdpa_kernel(SDPBackend.MATH):
        exact = torch.linalg.eigvalsh(torch.autograd.functional.hessian(loss, point)).flip(0)[:5]
    assert analysis.hessian_spectrum(model, tokens, labels).top == pytest.approx(exact.tolist(), rel=1e-3)


def test_precision_and_recall_by_hand():
    losses, aligned = torch.tensor([0.1, 0.2, 0.9, 0.6, 0.3, 2.1]), torch.tensor([1, 1, 1, 1, 0, 0]).bool()
    assert score_threshold(losses, aligned, torch.tensor(0.5)) == pytest.approx(
        {
            "loss_aligned": 0.45,
            "loss_other": 1.2,
            "loss_all": 0.7,
            "threshold": 0.5,
            "precision": 2 / 3,
            "recall": 1 / 2,
            "other_flagged": 1 / 2,
            "base_rate": 2 / 3,
        }
    )
    assert math.isnan(score_threshold(losses, aligned, torch.tensor(0.0))["precision"])


def test_losses_are_those_of_a_training_step(case):
    model = copy.deepcopy(case.model).train()
    model[0].module[4].eval()
    losses = cross_entropy(model(case.inputs), case.labels, reduction="none").detach()
    aligned = case.domains > 0
    expected = score_threshold(losses, aligned, losses.mean() - 0.1 * 0.8 * 0.5)
    assert analysis.loss_split(case.model, case.inputs, case.labels, aligned, 0.9, 0.5) == pytest.approx(
        expected
    )


def test_looking_changes_nothing_and_works_without_gradients_enabled(case):
    before, generator = state(case.model), torch.get_rng_state()
    arguments = case.model, case.inputs, case.labels

    def look():
        return (
            analysis.gradient_variance(*arguments, case.domains),
            analysis.loss_split(*arguments, case.domains > 0),
            analysis.sharpness(*arguments),
            analysis.hessian_spectrum(*arguments, iterations=8).top,
        )

    with torch.no_grad():
        first = look()
    assert first == look()
    assert same(case.model, before)
    assert case.model.training
    assert all(weight.grad is None for weight in case.model.parameters())
    assert torch.equal(torch.get_rng_state(), generator)


def test_wrong_arguments_are_named(case):
    with pytest.raises(InputError, match="at least 2 domains"):
        analysis.gradient_variance(case.model, case.inputs, case.labels, 0 * case.domains)
    with pytest.raises(InputError, match="one label an input"):
        analysis.sharpness(case.model, case.inputs, case.labels[1:])
    with pytest.raises(InputError, match="Hessian is zero"):
        analysis.hessian_spectrum(nn.Linear(4, 3, bias=False), torch.zeros(2, 4), torch.tensor([0, 1]))
    with pytest.raises(InputError, match="must be floats"):
        analysis.sharpness(case.model, case.inputs.byte(), case.labels)
    with pytest.raises(InputError, match="Did you mean 'kept'"):
        analysis.hessian_spectrum(case.model, case.inputs, case.labels, over="keep")
