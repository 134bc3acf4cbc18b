"""EVIL's Proposition 1, three ways: exactly, by Monte Carlo, and by the bounds of its Appendix A.

The label is Y = 1. Invariant features equal Y; each spurious one equals Y with probability p. The
prediction is the sign of the kept features' sum, and a tie is an error.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import binom

from data_prep.support.errors import InputError
from data_prep.support.options import Count, Options, Share, convert

STRATEGIES = ("labels only", "with domains")


@dataclass(frozen=True)
class Setting(Options):
    """The proposition's constants: its two probabilities, and how many features there are of each kind.

    >>> from evil_lib.theory import Setting
    >>> Setting(p=0.3, q=0.5, invariant=10, spurious=100).spurious
    100
    """

    p: Share
    q: Share
    invariant: Count  # M_inv
    spurious: Count  # M_var

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.q * self.invariant > 2 * self.spurious:
            raise InputError(
                "The proof keeps a spurious weight with probability q * invariant / (2 * spurious), "
                "which is above 1 here. Raise spurious."
            )


def proof_probabilities(setting: Setting, strategy: str) -> tuple[float, float]:
    """Returns the chance that an invariant weight is kept, and that a spurious one is, as in Appendix A.

    >>> from evil_lib.theory import Setting, proof_probabilities
    >>> proof_probabilities(Setting(p=0.3, q=0.5, invariant=10, spurious=100), "with domains")
    (0.75, 0.025)
    """
    if strategy == "labels only":
        return 1 / 2, setting.p / 2
    return 1 - setting.q / 2, setting.q * setting.invariant / (2 * setting.spurious)


def exact_error(setting: Setting, strategy: str) -> float:
    """Returns P[kept invariant + agreeing spurious - disagreeing spurious ≤ 0], by convolution.

    >>> from evil_lib.theory import Setting, exact_error
    >>> round(exact_error(Setting(p=0.1, q=0.5, invariant=10, spurious=100), "labels only"), 3)
    0.415
    """
    keep_invariant, keep_spurious = proof_probabilities(setting, strategy)
    one_vote = [keep_spurious * (1 - setting.p), 1 - keep_spurious, keep_spurious * setting.p]
    margin = binom.pmf(np.arange(setting.invariant + 1), setting.invariant, keep_invariant)
    for _ in range(setting.spurious):
        margin = np.convolve(margin, one_vote)
    # Entry i is the chance of the sum i - spurious.
    return float(margin[: setting.spurious + 1].sum())


def printed_bound(setting: Setting, strategy: str) -> float:
    """Returns the bound that follows Eq. 17, or that of Eq. 22."""
    p, q, invariant, spurious = setting.p, setting.q, setting.invariant, setting.spurious
    mean = p**2 - 1 if strategy == "labels only" else p * q * invariant / spurious - 1
    return 2 * math.exp(-2 * mean**2 * spurious)


def draw_masks(
    setting: Setting, strategy: str, trials: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns masks that began as coin flips, after the update that the proof makes on one sample."""
    invariant = random.random((trials, setting.invariant)) < 1 / 2
    if strategy == "labels only":
        started_kept = random.random((trials, setting.spurious)) < 1 / 2
        return invariant, started_kept & (random.random(started_kept.shape) < setting.p)
    # A pruned invariant feature that misleads the domain head is recalled; spurious ones fill what is left.
    invariant |= random.random(invariant.shape) >= setting.q
    return invariant, random.random((trials, setting.spurious)) < proof_probabilities(setting, strategy)[1]


def simulated_error(setting: Setting, strategy: str, trials: int, random: np.random.Generator) -> float:
    invariant, spurious = draw_masks(setting, strategy, trials, random)
    agrees = random.random(spurious.shape) < setting.p
    margin = invariant.sum(1) + (spurious & agrees).sum(1) - (spurious & ~agrees).sum(1)
    return float((margin <= 0).mean())


def keep_probabilities(
    p: float, q: float = 0.5, invariant: int = 10, spurious: int = 100, trials: int = 20_000
) -> pd.DataFrame:
    """Returns each kind of weight's chance to be kept, by the proof and simulated (the first item).

    >>> from evil_lib.theory import keep_probabilities
    >>> keep_probabilities(0.3).proof.tolist()
    [0.5, 0.15, 0.75, 0.025]
    """
    setting, trials = Setting(p, q, invariant, spurious), convert("trials", trials, Count)
    return pd.DataFrame(
        {"strategy": strategy, "weight": weight, "proof": proof, "simulated": mask.mean()}
        for strategy in STRATEGIES
        for weight, proof, mask in zip(
            ("invariant", "spurious"),
            proof_probabilities(setting, strategy),
            draw_masks(setting, strategy, trials, np.random.default_rng(0)),
            strict=True,
        )
    )


def proposition_errors(
    ps: Iterable[float],
    q: float = 0.5,
    invariant: int = 10,
    spurious: int = 100,
    trials: int = 20_000,
    seeds: int = 3,
) -> pd.DataFrame:
    """Returns the `exact`, `simulated` and `bound` errors for each p, strategy and seed (the second item).

    >>> from evil_lib.theory import proposition_errors
    >>> proposition_errors([0.1], seeds=1).exact.round(3).tolist()
    [0.415, 0.013]
    """
    settings = [Setting(p, q, invariant, spurious) for p in ps]
    trials, rows = convert("trials", trials, Count), []
    for seed in range(convert("seeds", seeds, Count)):
        random = np.random.default_rng(seed)
        for setting in settings:
            rows += [
                {
                    "p": setting.p,
                    "strategy": strategy,
                    "seed": seed,
                    "exact": exact_error(setting, strategy),
                    "simulated": simulated_error(setting, strategy, trials, random),
                    "bound": printed_bound(setting, strategy),
                }
                for strategy in STRATEGIES
            ]
    return pd.DataFrame(rows)
