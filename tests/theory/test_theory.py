import itertools
import math

import numpy as np
import pytest

from evil_lib import InputError, theory
from evil_lib.theory.linear_model import RANK, RATE, LinearModel
from evil_lib.theory.proposition import STRATEGIES, Setting, exact_error, proof_probabilities


@pytest.mark.parametrize(
    ("p", "exact", "bound"),
    [
        (0.1, [0.415, 0.0130], [1.5e-85, 2e-86]),
        (0.3, [0.639, 0.0038], [2.4e-72, 1e-84]),
        (0.5, [0.195, 7.8e-4], [2.8e-49, 5e-83]),
        (0.7, [9.4e-4, 9.6e-5], [5.1e-23, 3e-81]),
        (0.9, [3.7e-12, 3.4e-6], [1.5e-3, 1e-79]),
    ],
)
def test_known_errors_and_bounds(p, exact, bound):
    table = theory.proposition_errors([p], trials=1, seeds=1)
    assert table.exact.tolist() == pytest.approx(exact, rel=0.015, abs=0)
    assert [float(f"{table.bound[0]:.1e}"), float(f"{table.bound[1]:.0e}")] == bound


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_exact_error_is_the_sum_over_all_cases(strategy):
    setting = Setting(p=0.3, q=0.4, invariant=2, spurious=3)
    keep_invariant, keep_spurious = proof_probabilities(setting, strategy)
    chances, total = [keep_invariant] * 2 + [keep_spurious] * 3 + [0.3] * 3, 0
    for case in itertools.product((0, 1), repeat=8):
        vote = sum(case[:2]) + sum(
            kept * (2 * agrees - 1) for kept, agrees in zip(case[2:5], case[5:], strict=True)
        )
        total += (vote <= 0) * math.prod(c if bit else 1 - c for c, bit in zip(chances, case, strict=True))
    assert exact_error(setting, strategy) == pytest.approx(total)


@pytest.mark.parametrize("q", [0.2, 0.5, 0.9])
def test_monte_carlo_agrees_within_its_own_noise(q):
    table = theory.proposition_errors([0, 0.2, 0.6, 1], q, invariant=4, spurious=20, seeds=1)
    assert (
        abs(table.simulated - table.exact) <= 4 * np.sqrt(table.exact * (1 - table.exact) / 20_000) + 1e-4
    ).all()
    kept = theory.keep_probabilities(0.3, q, invariant=4, spurious=20)
    assert kept.proof.tolist() == pytest.approx([0.5, 0.15, 1 - q / 2, q / 10])
    assert kept.simulated.tolist() == pytest.approx(kept.proof.tolist(), abs=0.01)


def test_an_impossible_setting_is_refused():
    with pytest.raises(InputError, match="above 1"):
        theory.proposition_errors([0.5], invariant=100, spurious=10)


def test_the_subspaces_overlap_by_sigma():
    model = LinearModel.draw(0.8, 0.6, seed=0)
    assert np.linalg.svd(model.id_basis.T @ model.ood_basis)[1] == pytest.approx([0.6] * RANK)
    assert model.ood_basis.T @ model.ood_basis == pytest.approx(np.eye(RANK))


def test_learning_speeds_follow_their_closed_form():
    table = theory.learning_speeds([0.5, 0.7, 0.9], [0, 0.6], seeds=1)
    assert table.predicted.tolist() == pytest.approx((2 * (2 * table.p_i - 1)).tolist())
    assert table.simulated.tolist() == pytest.approx(
        (table.predicted * (1 - table.sigma**2)).tolist(), abs=0.04
    )


def test_orthogonal_groups_decay_at_their_own_rates():
    table = theory.loss_gaps(0.8, [0.0], steps=60, seeds=1)
    id_start, ood_start = LinearModel.draw(0.8, 0, 0).losses(0)
    expected = ood_start * (1 - 2 * RATE * 0.2) ** (2 * table.step) - id_start * (1 - 2 * RATE * 0.8) ** (
        2 * table.step
    )
    assert table.simulated.tolist() == pytest.approx(expected.tolist(), abs=0.02)
    assert table.predicted[0] == pytest.approx(0.6 + ood_start - id_start)


def test_truncation_keeps_the_largest_id_directions_and_spares_the_rest():
    model = LinearModel.draw(0.8, 0, seed=0)
    truncated = model.truncate(model.optimum, 3)
    values = np.linalg.svd(model.optimum[:RANK])[1]
    assert np.linalg.svd(truncated[:RANK])[1] == pytest.approx([*values[:3], *[0] * (RANK - 3)])
    assert truncated[RANK:] == pytest.approx(model.optimum[RANK:])
    table = theory.truncation_ratios(0.8, [0.0], seeds=1).set_index("rank")
    gaps = table.ood_risk - table.id_risk
    assert table.simulated.tolist() == pytest.approx(abs(gaps[RANK] / gaps).tolist())
    assert table.id_risk.is_monotonic_decreasing
