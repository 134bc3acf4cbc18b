"""EVIL's Figs. 6, 9 and 10: the spectrum of the cross-entropy's Hessian, by the Lanczos method."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from data_prep.support.errors import InputError
from data_prep.support.options import Count, convert
from evil_lib.analysis.snapshot import Coordinates, Snapshot, flatten, snapshot
from evil_lib.devices import chunk_size, true_float32
from evil_lib.randomness import stream

TOP = 5
# ARPACK's bound on each residual. The error of a separated eigenvalue is about its square.
TOLERANCE = 1e-2


@dataclass(frozen=True)
class Spectrum:
    """The `top` eigenvalues, largest first, and the `density` of all.

    >>> spectrum = hessian_spectrum(nn.Linear(4, 3), torch.eye(4), torch.tensor([0, 1, 2, 0]))
    >>> len(spectrum.top), list(spectrum.density)
    (5, ['eigenvalue', 'density'])
    """

    top: tuple[float, ...]  # the five largest eigenvalues, the largest first
    density: pd.DataFrame  # columns `eigenvalue` and `density`; it integrates to 1

    @property
    def ratio(self) -> float:
        """λ1 / λ5."""
        return self.top[0] / self.top[-1]


class Hessian:
    """The Hessian restricted to some coordinates, known through its products with vectors.

    The products are by double backward, because GroupNorm has no forward mode.
    """

    def __init__(self, view: Snapshot, over: str) -> None:
        self.view = view
        self.kept = flatten(view.kept())
        self.coordinates = torch.nonzero(self.kept if over == "kept" else torch.ones_like(self.kept))[:, 0]
        self.shape = (len(self.coordinates), len(self.coordinates))
        self.device, self.dtype = view.weights[0].device, view.weights[0].dtype
        # A small sample's graph is built once. A larger one's would not fit, and is rebuilt in pieces.
        self.chunk = chunk_size(view.inputs.shape, self.device)
        self.graphs = list(self._gradients()) if len(view.labels) <= self.chunk else None

    def __matmul__(self, vector: Tensor) -> Tensor:
        padded = vector.new_zeros(len(self.kept)).index_copy(0, self.coordinates, vector)
        product = torch.zeros_like(padded)
        for gradient in self.graphs or self._gradients():
            product += flatten(
                torch.autograd.grad(
                    gradient, self.view.weights, padded, retain_graph=True, materialize_grads=True
                )
            )
        return product[self.coordinates]

    def _gradients(self) -> Iterator[Tensor]:
        """Each chunk's part of the mean loss's gradient, ready to be differentiated again."""
        view, size = self.view, self.chunk
        for inputs, labels in zip(view.inputs.split(size), view.labels.split(size), strict=True):
            with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
                loss = cross_entropy(view.model(inputs), labels, reduction="sum") / len(view.labels)
            yield flatten(torch.autograd.grad(loss, view.weights, create_graph=True, materialize_grads=True))


def largest_eigenpairs(hessian: Hessian, count: int, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest eigenvalues, the largest first, and their eigenvectors as columns.

    By ARPACK, which reorthogonalises: plain Lanczos repeats λ1, and would spoil λ5.
    """
    from scipy.sparse.linalg import LinearOperator, eigsh

    def product(vector: np.ndarray) -> np.ndarray:
        tensor = torch.tensor(vector.ravel(), dtype=hessian.dtype, device=hessian.device)
        return (hessian @ tensor).cpu().double().numpy()

    operator = LinearOperator(hessian.shape, matvec=product, dtype=np.float64)
    values, vectors = eigsh(operator, k=count, which="LA", v0=start, tol=TOLERANCE)
    return values[::-1], vectors[:, ::-1]


def lanczos_quadrature(hessian: Hessian, start: Tensor, iterations: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights that stand for the eigenvalues, and for the share of `start` along each.

    It keeps three vectors. Without reorthogonalisation a node may repeat, but the copies share its weight.
    """
    from scipy.linalg import eigh_tridiagonal

    vector, previous = start / start.norm(), torch.zeros_like(start)
    diagonal, beside = [], [0.0]
    for _ in range(iterations):
        product = hessian @ vector
        diagonal.append(float(product @ vector))
        rest = product - diagonal[-1] * vector - beside[-1] * previous
        beside.append(float(rest.norm()))
        if beside[-1] <= torch.finfo(start.dtype).eps * float(product.norm()):  # no eigenvalue is left
            break
        vector, previous = rest / beside[-1], vector
    nodes, vectors = eigh_tridiagonal(diagonal, beside[1:-1])
    return nodes, vectors[0] ** 2


def smoothed(nodes: np.ndarray, weights: np.ndarray, largest: float, iterations: int) -> pd.DataFrame:
    """The density with a Gaussian at each node, as wide as Papyan (2020) makes them with κ = 3."""
    low, high = nodes.min(), max(largest, nodes.max())
    # The margin holds four standard deviations of the outermost Gaussians.
    margin = 1.5 / (iterations - 4) * max(high - low, abs(high))
    grid = np.linspace(low - margin, high + margin, 8 * iterations)
    deviation = (grid[-1] - grid[0]) / (iterations - 1) / np.sqrt(8 * np.log(3))
    bells = np.exp(-(((grid[:, None] - nodes) / deviation) ** 2) / 2) / (deviation * np.sqrt(2 * np.pi))
    return pd.DataFrame({"eigenvalue": grid, "density": bells @ weights})


@torch.enable_grad()
@true_float32()
def hessian_spectrum(
    model: nn.Module, inputs: Tensor, labels: Tensor, over: str = "kept", iterations: int = 40, seed: int = 0
) -> Spectrum:
    """The top five eigenvalues and the spectral density, in evaluation mode, on the given samples.

    `over="kept"` leaves out the pruned coordinates. `over="all"` includes them, at zero. The first is a
    submatrix of the second, so its eigenvalues can never be the larger.

    >>> model = nn.Linear(6, 2, bias=False)
    >>> _ = nn.init.zeros_(model.weight)
    >>> inputs = torch.diag(torch.arange(1.0, 7))
    >>> round(hessian_spectrum(model, inputs, torch.tensor([0, 1] * 3)).top[0], 3)
    3.0
    """
    hessian = Hessian(snapshot(model, inputs, labels), convert("over", over, Coordinates))
    size = hessian.shape[0]
    iterations = min(convert("iterations", iterations, Count), size)
    if iterations <= TOP:
        raise InputError(f"A spectrum needs more than {TOP} iterations and more than {TOP} coordinates.")
    generator = stream(seed, "lanczos")
    for_top, for_density = (torch.randn(size, dtype=hessian.dtype, generator=generator) for _ in range(2))
    if not 0 < (hessian @ for_top.to(hessian.device)).norm() < torch.inf:
        raise InputError(
            "The Hessian is zero or not finite on these samples, so it has no spectrum to estimate."
        )
    top = largest_eigenpairs(hessian, TOP, for_top.double().numpy())[0]
    nodes, weights = lanczos_quadrature(hessian, for_density.to(hessian.device), iterations)
    return Spectrum(tuple(top.tolist()), smoothed(nodes, weights, top[0], iterations))
