"""The loss around a network's weights, in the plane where it curves most."""

from itertools import product

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import vector_to_parameters

from data_prep.support.options import Positive, TwoOrMore, convert
from evil_lib.analysis.hessian import Hessian, largest_eigenpairs
from evil_lib.analysis.snapshot import flatten, snapshot
from evil_lib.devices import chunk_size, true_float32
from evil_lib.randomness import stream


@torch.enable_grad()
@true_float32()
def loss_surface(
    model: nn.Module, inputs: Tensor, labels: Tensor, radius: float = 0.25, points: int = 13, seed: int = 0
) -> pd.DataFrame:
    """How far the cross-entropy `rise`s when the kept weights move by `x` and `y`, up to `radius` each way.

    In the rows whose `direction` is "sharpest", `x` and `y` are along the Hessian's first two eigenvectors.
    In those where it is "random", `x` is along a random direction. All three have length 1.

    >>> surface = loss_surface(nn.Linear(4, 3), torch.eye(4), torch.tensor([0, 1, 2, 0]), points=3)
    >>> surface.direction.value_counts().to_dict()
    {'sharpest': 9, 'random': 3}
    """
    radius, points = convert("radius", radius, Positive), convert("points", points, TwoOrMore)
    view = snapshot(model, inputs, labels)
    hessian, centre = Hessian(view, "kept"), flatten(view.weights).detach()
    start = torch.randn(hessian.shape[0], generator=stream(seed, "surface"), dtype=torch.float64).numpy()
    vectors = np.column_stack([largest_eigenpairs(hessian, 2, start)[1], start / np.linalg.norm(start)])
    first, second, random = (
        torch.zeros_like(centre).index_copy(0, hessian.coordinates, torch.tensor(vector).to(centre))
        for vector in vectors.T
    )

    @torch.no_grad()
    def loss(move: Tensor) -> float:
        vector_to_parameters(centre + move, view.weights)
        logits = torch.cat([view.model(chunk) for chunk in view.inputs.split(chunk_size(view.inputs.shape))])
        return cross_entropy(logits, view.labels).item()

    at_centre, steps = loss(0 * first), np.linspace(-radius, radius, points).tolist()
    rows = [("sharpest", x, y, loss(x * first + y * second) - at_centre) for x, y in product(steps, steps)]
    rows += [("random", x, 0.0, loss(x * random) - at_centre) for x in steps]
    return pd.DataFrame(rows, columns=["direction", "x", "y", "rise"])
