"""The claims that are settled by computation: the two toy models, and EVIL's count of FLOPs."""

from collections.abc import Iterator

import numpy as np
import torch

from evil_lib import theory
from evil_lib.analysis import count_flops
from evil_lib.methods.sparsity.first_mask import FixedMaskOptions, first_masks
from evil_lib.networks.catalogue import build_network
from evil_lib.randomness import seeded
from evil_lib.studies.claims.verdicts import Claim, Fact
from evil_lib.studies.records import Records
from evil_lib.theory.linear_model import penalised_errors

NEAR = 0.1  # a formula holds if it is within this share of the simulation
TRIALS, SAMPLING_ERROR = 20_000, 0.005
SIGMAS, MAJORITY = (0.0, 0.5, 0.9), 0.8
PUBLISHED_FLOPS = 0.42


def near(found: float, claimed: float) -> bool:
    return bool(abs(found - claimed) <= NEAR * abs(claimed))


def masks(_: Records) -> Iterator[Fact]:
    for q in (0.2, 0.5, 0.8):
        kept = theory.keep_probabilities(0.3, q, trials=TRIALS).set_index(["weight", "strategy"]).simulated
        alone, helped = kept["invariant"][["labels only", "with domains"]]
        yield Fact(
            f"Labels leave the chance at 1/2, q = {q}", abs(alone - 0.5) < SAMPLING_ERROR, f"{alone:.3f}"
        )
        yield Fact(
            f"Domains raise it to {1 - q / 2}, q = {q}", helped > 1 - q / 2 - SAMPLING_ERROR, f"{helped:.3f}"
        )


def lower_error(_: Records) -> Iterator[Fact]:
    for p in (0.1, 0.3):
        for spurious in (10, 100, 1000):
            alone, helped = theory.proposition_errors([p], spurious=spurious, trials=1, seeds=1).exact
            yield Fact(
                f"p = {p}, {spurious} spurious features", helped < alone, f"{helped:.2g} against {alone:.2g}"
            )


def bounds(_: Records) -> Iterator[Fact]:
    errors = theory.proposition_errors([0.1, 0.3, 0.5, 0.7, 0.9], trials=1, seeds=1)
    for strategy, rows in errors.groupby("strategy"):  # a bound is false if one value breaks it
        broken = rows[rows.exact > rows.bound]
        example = "".join(
            f"; {row.exact:.2g} above {row.bound:.2g} at p = {row.p}" for row in broken[:1].itertuples()
        )
        yield Fact(
            f"The bound, {strategy}",
            broken.empty,
            f"broken at {len(broken)} of {len(rows)} values{example}",
        )


def flops(_: Records) -> Iterator[Fact]:
    usual = FixedMaskOptions()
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


def speeds(_: Records) -> Iterator[Fact]:
    table = theory.learning_speeds(np.linspace(0.6, 0.9, 7), SIGMAS).groupby(["sigma", "p_i"]).mean()
    for sigma in SIGMAS:
        ratio = (table.simulated[sigma] / table.predicted[sigma]).mean()
        yield Fact(f"Eq. 6 at σ = {sigma}", near(ratio, 1), f"{ratio:.2f} of the formula")
    gaps = table.simulated[0.0]
    order = np.polyfit(np.log(2 * gaps.index - 1), np.log(gaps), 1)[0]
    yield Fact("Second order in p_i - p_o", near(order, 2), f"order {order:.2f}")


def gaps(_: Records) -> Iterator[Fact]:
    table = theory.loss_gaps(MAJORITY, SIGMAS).groupby(["sigma", "step"]).mean()
    peaks = table.groupby("sigma").max()
    falling = bool(peaks.simulated.is_monotonic_decreasing and peaks.simulated.min() > 0)
    yield Fact(
        "A gap opens, and overlap shrinks it", falling, ", ".join(f"{peak:.2f}" for peak in peaks.simulated)
    )
    for moment, rows in {"its widest": peaks, "the end": table.groupby("sigma").last()}.items():
        for row in rows.itertuples():
            found = f"{row.simulated:.2f} against {row.predicted:.2f}"
            yield Fact(f"Its size at {moment}, σ = {row.Index}", near(row.simulated, row.predicted), found)


def lemmas(_: Records) -> Iterator[Fact]:
    table = theory.truncation_ratios(MAJORITY, SIGMAS)
    for sigma, rows in table[table["rank"] == 4].groupby("sigma"):
        least = rows.simulated.min()
        yield Fact(
            f"Halving the rank narrows the gap, σ = {sigma}", least >= 1, f"a ratio of at least {least:.2f}"
        )
    plain, penalised = penalised_errors(MAJORITY, [0, 1], steps=20)
    found = f"{penalised:.2f} of its error is left after 20 steps, against {plain:.2f}"
    yield Fact("η = 2e spares an invariant feature", penalised <= (1 + NEAR) * plain, found)


PROPOSITION = "The proof's own model, with 10 invariant features; exact, or 20,000 draws"
LINEAR = "The linear model, with two subspaces of 8 dimensions; 3 seeds"
CLAIMS = [
    Claim(
        "E1",
        "Prop. 1",
        "Labels leave the invariant mask as it was; domains keep a weight with chance 1 - q/2",
        masks,
        PROPOSITION,
    ),
    Claim("E2", "Prop. 1", "Domain knowledge lowers the error when p is small", lower_error, PROPOSITION),
    Claim("E3", "App. A", "The two printed bounds on the error hold", bounds, PROPOSITION),
    Claim(
        "E7",
        "Tables 1, 2",
        "EVIL costs 0.42 of ERM's FLOPs at 60% sparsity",
        flops,
        "ResNet-50 at 224 px; counted",
    ),
    Claim(
        "S1", "Prop. 2", "The gap in learning speed is of second order in the groups' shares", speeds, LINEAR
    ),
    Claim("S2", "Prop. 3", "The gap in loss follows (p_i² - p_o²)(1 - σ)", gaps, LINEAR),
    Claim(
        "S3",
        "Lemmas 1, 2",
        "Truncation narrows the gap in risk, and η up to 2e spares invariant features",
        lemmas,
        LINEAR,
    ),
]
