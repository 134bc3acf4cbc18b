"""The claims that are settled by computation: the two toy models, and EVIL's count of FLOPs."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import torch

from evil_lib import theory
from evil_lib.analysis import count_flops
from evil_lib.methods.sparsity.first_mask import MagnitudeMask
from evil_lib.networks.catalogue import build_network
from evil_lib.randomness import seeded
from evil_lib.sparsity.masks import first_masks
from evil_lib.studies.claims.cases import Fact
from evil_lib.studies.claims.claim import claim
from evil_lib.studies.records import Records
from evil_lib.theory.linear_model import penalised_errors

NEAR = 0.1  # a formula holds if it is within this share of the simulation
TRIALS, SAMPLING_ERROR = 20_000, 0.005
SIGMAS, MAJORITY = (0.0, 0.5, 0.9), 0.8
PUBLISHED_FLOPS = 0.42
PROPOSITION = "The proof's own model, with 10 invariant features; exact, or 20,000 draws"
LINEAR = "The linear model, with two subspaces of 8 dimensions; 3 seeds"


def near(found: float, claimed: float) -> bool:
    return bool(abs(found - claimed) <= NEAR * abs(claimed))


@claim("E1", "Prop. 1", PROPOSITION)
def masks(_: Records) -> Iterator[Fact]:
    """Labels leave the invariant mask as it was; domains keep a weight with chance 1 - q/2."""
    for q in (0.2, 0.5, 0.8):
        kept = theory.keep_probabilities(0.3, q, trials=TRIALS).set_index(["weight", "strategy"]).simulated
        alone, helped = kept["invariant"][["labels only", "with domains"]]
        unmoved, raised = abs(alone - 0.5) < SAMPLING_ERROR, helped > 1 - q / 2 - SAMPLING_ERROR
        yield Fact(f"Labels leave the chance at 1/2, q = {q}", unmoved, f"{alone:.3f}")
        yield Fact(f"Domains raise it to {1 - q / 2}, q = {q}", raised, f"{helped:.3f}")


@claim("E2", "Prop. 1", PROPOSITION)
def lower_error(_: Records) -> Iterator[Fact]:
    """Domain knowledge lowers the error when p is small."""
    for p, spurious in product((0.1, 0.3), (10, 100, 1000)):
        alone, helped = theory.proposition_errors([p], spurious=spurious, trials=1, seeds=1).exact
        found = f"{helped:.2g} against {alone:.2g}"
        yield Fact(f"p = {p}, {spurious} spurious features", helped < alone, found)


@claim("E3", "App. A", PROPOSITION)
def bounds(_: Records) -> Iterator[Fact]:
    """The two printed bounds on the error hold."""
    errors = theory.proposition_errors([0.1, 0.3, 0.5, 0.7, 0.9], trials=1, seeds=1)
    for strategy, rows in errors.groupby("strategy"):  # a bound is false if one value breaks it
        broken = rows[rows.exact > rows.bound]
        found = f"broken at {len(broken)} of {len(rows)} values"
        for row in broken[:1].itertuples():
            found += f"; {row.exact:.2g} above {row.bound:.2g} at p = {row.p}"
        yield Fact(f"The bound, {strategy}", broken.empty, found)


@claim("E7", "Tables 1, 2", "ResNet-50 at 224 px; counted")
def flops(_: Records) -> Iterator[Fact]:
    """EVIL costs 0.42 of ERM's FLOPs at 60% sparsity."""
    usual: Any = MagnitudeMask.options_class()
    with seeded("flops"):
        network = build_network("resnet50", 16, (3, 224, 224), 7)
    network.featurizer.set_masks(first_masks(network.featurizer.prunable(), usual.sparsity))
    counted = count_flops(network, torch.zeros(1, 3, 224, 224))
    share = counted["kept"] / counted["dense"]
    for label, cost in {
        "A pass under the mask, by count": share,
        "The whole run, with its dense warm-up": usual.warmup + (1 - usual.warmup) * share,
    }.items():
        yield Fact(label, near(cost, PUBLISHED_FLOPS), f"{cost:.2f} of ERM's")


@claim("S1", "Prop. 2", LINEAR)
def speeds(_: Records) -> Iterator[Fact]:
    """The gap in learning speed is of second order in the groups' shares."""
    table = theory.learning_speeds(np.linspace(0.6, 0.9, 7), SIGMAS).groupby(["sigma", "p_i"]).mean()
    for sigma in SIGMAS:
        ratio = (table.simulated[sigma] / table.predicted[sigma]).mean()
        yield Fact(f"Eq. 6 at σ = {sigma}", near(ratio, 1), f"{ratio:.2f} of the formula")
    gaps = table.simulated[0.0]
    order = np.polyfit(np.log(2 * gaps.index - 1), np.log(gaps), 1)[0]
    yield Fact("Second order in p_i - p_o", near(order, 2), f"order {order:.2f}")


@claim("S2", "Prop. 3", LINEAR)
def gaps(_: Records) -> Iterator[Fact]:
    """The gap in loss follows (p_i² - p_o²)(1 - σ)."""
    table = theory.loss_gaps(MAJORITY, SIGMAS).groupby(["sigma", "step"]).mean()
    peaks = table.groupby("sigma").max()
    falling = bool(peaks.simulated.is_monotonic_decreasing and peaks.simulated.min() > 0)
    found = ", ".join(f"{peak:.2f}" for peak in peaks.simulated)
    yield Fact("A gap opens, and overlap shrinks it", falling, found)
    for moment, rows in {"its widest": peaks, "the end": table.groupby("sigma").last()}.items():
        for row in rows.itertuples():
            found = f"{row.simulated:.2f} against {row.predicted:.2f}"
            yield Fact(f"Its size at {moment}, σ = {row.Index}", near(row.simulated, row.predicted), found)


@claim("S3", "Lemmas 1, 2", LINEAR)
def lemmas(_: Records) -> Iterator[Fact]:
    """Truncation narrows the gap in risk, and η up to 2e spares invariant features."""
    table = theory.truncation_ratios(MAJORITY, SIGMAS)
    for sigma, rows in table[table["rank"] == 4].groupby("sigma"):
        found = f"a ratio of at least {rows.simulated.min():.2f}"
        yield Fact(f"Halving the rank narrows the gap, σ = {sigma}", rows.simulated.min() >= 1, found)
    plain, penalised = penalised_errors(MAJORITY, [0, 1], steps=20)
    found = f"{penalised:.2f} of its error is left after 20 steps, against {plain:.2f}"
    yield Fact("η = 2e spares an invariant feature", penalised <= (1 + NEAR) * plain, found)
