"""SFP's linear model (its section 3.1), simulated beside Eq. 6, 7 and 12.

A share p_i of the samples (ID) lies in a subspace with basis F, and the rest (OOD) in one with basis G.
Every singular value of FᵀG is σ. Targets are X W*, and W is trained from zero by gradient descent on the
pooled squared error.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Annotated

import numpy as np
import pandas as pd

from data_prep.support.options import Bounds, Count, Share, convert

RANK = 8  # of each subspace, and the number of outputs
SAMPLES = 4000
RATE = 0.05
Majority = Annotated[float, Bounds("from 0.5 to 0.99", lambda value: 0.5 <= value <= 0.99)]


@dataclass(frozen=True)
class LinearModel:
    id_basis: np.ndarray  # F
    ood_basis: np.ndarray  # G
    id_inputs: np.ndarray
    ood_inputs: np.ndarray
    optimum: np.ndarray  # W*

    @staticmethod
    def draw(p_i: float, sigma: float, seed: int) -> "LinearModel":
        """Returns a random model in which each group's loss at W = 0 is about 1, so Eq. 7's ε is about 0."""
        p_i, sigma = convert("p_i", p_i, Majority), convert("sigma", sigma, Share)
        random = np.random.default_rng(seed)
        id_basis, rest = np.hsplit(np.eye(2 * RANK), 2)
        ood_basis = sigma * id_basis + np.sqrt(1 - sigma**2) * rest
        id_count = round(p_i * SAMPLES)
        optimum = random.normal(size=(2 * RANK, RANK))
        return LinearModel(
            id_basis,
            ood_basis,
            random.normal(size=(id_count, RANK)) @ id_basis.T,
            random.normal(size=(SAMPLES - id_count, RANK)) @ ood_basis.T,
            optimum / RANK,
        )

    def curvature(self) -> np.ndarray:
        """Returns 2 XᵀX / n. Eq. 3's gradient is this times W - W*."""
        inputs = np.vstack([self.id_inputs, self.ood_inputs])
        return 2 * inputs.T @ inputs / len(inputs)

    def descend(self) -> Iterator[np.ndarray]:
        weights, curvature = np.zeros_like(self.optimum), self.curvature()
        while True:
            yield weights
            weights = weights - RATE * curvature @ (weights - self.optimum)

    def losses(self, weights: np.ndarray) -> tuple[float, float]:
        """Returns the mean squared error on ID samples, and on OOD samples."""
        error = weights - self.optimum
        return tuple(np.square(inputs @ error).sum(1).mean() for inputs in (self.id_inputs, self.ood_inputs))

    def truncate(self, weights: np.ndarray, rank: int) -> np.ndarray:
        """Returns W with only the `rank` largest singular values of its ID projection (Eq. 14)."""
        left, values, right = np.linalg.svd(self.id_basis.T @ weights, full_matrices=False)
        return weights - self.id_basis @ (left[:, rank:] * values[rank:]) @ right[rank:]


def _models(
    shares: Iterable[float], sigmas: Iterable[float], seeds: int
) -> Iterator[tuple[dict[str, float], LinearModel]]:
    for p_i, sigma, seed in product(shares, sigmas, range(convert("seeds", seeds, Count))):
        yield {"p_i": p_i, "sigma": sigma, "seed": seed}, LinearModel.draw(p_i, sigma, seed)


def learning_speeds(shares: Iterable[float], sigmas: Iterable[float], seeds: int = 3) -> pd.DataFrame:
    """Returns Eq. 6, `simulated` and `predicted`: the gradient per unit of error along F, less along G.

    >>> from evil_lib.theory import learning_speeds
    >>> learning_speeds([0.8], [0.0], seeds=1).predicted.round(2).tolist()
    [1.2]
    """
    rows = []
    for case, model in _models(shares, sigmas, seeds):
        along_f, along_g = (
            np.trace(basis.T @ model.curvature() @ basis) / RANK
            for basis in (model.id_basis, model.ood_basis)
        )
        predicted = 2 * (case["p_i"] ** 2 - (1 - case["p_i"]) ** 2)  # the model spans all inputs: Σ = 1
        speeds = {"id_speed": along_f, "ood_speed": along_g}
        rows.append(case | speeds | {"simulated": along_f - along_g, "predicted": predicted})
    return pd.DataFrame(rows)


def loss_gaps(p_i: float, sigmas: Iterable[float], steps: int = 150, seeds: int = 3) -> pd.DataFrame:
    """Returns Eq. 7, `simulated` and `predicted`: the OOD loss less the ID loss. ε is the first gap.

    >>> from evil_lib.theory import loss_gaps
    >>> bool(loss_gaps(0.8, [0.0], seeds=1).simulated.iloc[20] > 0)
    True
    """
    rows = []
    for case, model in _models([p_i], sigmas, seeds):
        path = [model.losses(weights) for weights in islice(model.descend(), convert("steps", steps, Count))]
        gaps = [ood_loss - id_loss for id_loss, ood_loss in path]
        predicted = (p_i**2 - (1 - p_i) ** 2) * (1 - case["sigma"]) + gaps[0]
        rows += [
            case | {"step": step, "simulated": gap, "predicted": predicted} for step, gap in enumerate(gaps)
        ]
    return pd.DataFrame(rows)


def penalised_errors(p_i: float, strengths: Iterable[float], steps: int = 20) -> list[float]:
    """Returns the share of its error e that a feature of both groups has left after `steps` (Lemma 2).

    The ID samples carry a penalty η f on the feature, with η = 2e times each of `strengths`.
    """
    errors = []
    for strength in strengths:
        error = 1.0
        for _ in range(convert("steps", steps, Count)):
            error -= RATE * (2 * error - convert("p_i", p_i, Majority) * strength * 2 * error)
        errors.append(error)
    return errors


def truncation_ratios(p_i: float, sigmas: Iterable[float], steps: int = 20, seeds: int = 3) -> pd.DataFrame:
    """Returns Eq. 12: the risk gap after `steps` steps, over the gap after truncating to each `rank`.

    The paper's `predicted` is a floor of 1. `id_risk` and `ood_risk` are those after truncation.

    >>> from evil_lib.theory import truncation_ratios
    >>> float(truncation_ratios(0.8, [0.0], seeds=1).set_index("rank").simulated[8].round(3))
    1.0
    """
    rows = []
    for case, model in _models([p_i], sigmas, seeds):
        weights = next(islice(model.descend(), convert("steps", steps, Count), None))
        id_dense, ood_dense = model.losses(weights)
        for rank in range(RANK + 1):
            id_risk, ood_risk = model.losses(model.truncate(weights, rank))
            ratio = abs((ood_dense - id_dense) / (ood_risk - id_risk))
            risks = {"id_risk": id_risk, "ood_risk": ood_risk}
            rows.append(case | risks | {"rank": rank, "simulated": ratio, "predicted": 1.0})
    return pd.DataFrame(rows)
