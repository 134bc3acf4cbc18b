"""How the loss curves around a network's weights: its sharpness, its Hessian's spectrum, and its surface."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy
from torch.nn.utils import vector_to_parameters

from data_prep.support.errors import InputError
from data_prep.support.options import Count, Positive, TwoOrMore, Weight, convert
from evil_lib.analysis.snapshot import Coordinates, Snapshot, flatten, snapshot
from evil_lib.devices import chunk_size, true_float32
from evil_lib.randomness import stream

TOP = 5
# ARPACK's bound on each residual. The error of a separated eigenvalue is about its square.
TOLERANCE = 1e-2


@contextmanager
def ascended(weights: Sequence[Tensor], gradients: Sequence[Tensor], rho: float) -> Iterator[None]:
    """Moves the weights a distance `rho` along the gradient, and afterwards puts them back exactly.

    >>> import torch
    >>> from evil_lib.analysis import ascended
    >>> weights = torch.zeros(2)
    >>> with ascended([weights], [torch.tensor([3.0, 4.0])], rho=0.5):
    ...     print(weights)
    tensor([0.3000, 0.4000])
    """
    originals = [weight.detach().clone() for weight in weights]
    norm = torch.stack([gradient.norm() for gradient in gradients]).norm().clamp_min(1e-12)
    try:
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight += gradient * (rho / norm)
        yield
    finally:
        with torch.no_grad():
            for weight, original in zip(weights, originals, strict=True):
                weight.copy_(original)


@torch.enable_grad()
@true_float32()
def sharpness(
    model: nn.Module, inputs: Tensor, labels: Tensor, rho: float = 0.05, over: str = "kept"
) -> float:
    """Returns L(θ + ε) - L(θ), for an ε of length `rho` along the gradient (EVIL's Fig. 5).

    `over` says whether ε moves the `kept` weights alone, or `all`.

    >>> import torch
    >>> from torch import nn
    >>> from evil_lib.analysis import sharpness
    >>> model, inputs = nn.Linear(1, 2, bias=False), torch.ones(2, 1)
    >>> _ = nn.init.zeros_(model.weight)
    >>> round(sharpness(model, inputs, torch.tensor([0, 0]), rho=0.1), 3)
    0.073
    """
    view, rho = snapshot(model, inputs, labels), convert("rho", rho, Weight)
    loss = cross_entropy(view.model(view.inputs), view.labels)
    gradients = list(torch.autograd.grad(loss, view.weights, materialize_grads=True))
    if convert("over", over, Coordinates) == "kept":
        gradients = [gradient * kept for gradient, kept in zip(gradients, view.kept(), strict=True)]
    with ascended(view.weights, gradients, rho), torch.no_grad():
        return (cross_entropy(view.model(view.inputs), view.labels) - loss).item()


@dataclass(frozen=True)
class Spectrum:
    """The `top` eigenvalues, largest first, and the `density` of all.

    >>> import torch
    >>> from torch import nn
    >>> from evil_lib.analysis import hessian_spectrum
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
        product, weights = torch.zeros_like(padded), self.view.weights
        for gradient in self.graphs or self._gradients():
            pieces = torch.autograd.grad(gradient, weights, padded, retain_graph=True, materialize_grads=True)
            product += flatten(pieces)
        return product[self.coordinates]

    def _gradients(self) -> Iterator[Tensor]:
        """Yields each chunk's part of the mean loss's gradient, ready to be differentiated again."""
        view, size = self.view, self.chunk
        for inputs, labels in zip(view.inputs.split(size), view.labels.split(size), strict=True):
            with sdpa_kernel(SDPBackend.MATH):  # fused attention has no second derivative
                loss = cross_entropy(view.model(inputs), labels, reduction="sum") / len(view.labels)
            yield flatten(torch.autograd.grad(loss, view.weights, create_graph=True, materialize_grads=True))


def largest_eigenpairs(hessian: Hessian, count: int, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `count` largest eigenvalues, the largest first, and their eigenvectors as columns.

    By ARPACK, which reorthogonalises: plain Lanczos repeats λ1, and would spoil λ5.
    """

    def multiply(vector: np.ndarray) -> np.ndarray:
        tensor = torch.tensor(vector.ravel(), dtype=hessian.dtype, device=hessian.device)
        return (hessian @ tensor).cpu().double().numpy()

    operator = LinearOperator(hessian.shape, matvec=multiply, dtype=np.float64)
    values, vectors = eigsh(operator, k=count, which="LA", v0=start, tol=TOLERANCE)
    return values[::-1], vectors[:, ::-1]


def lanczos_quadrature(hessian: Hessian, start: Tensor, iterations: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns nodes and weights that stand for the eigenvalues, and for the share of `start` along each.

    It keeps three vectors. Without reorthogonalisation a node may repeat, but the copies share its weight.
    """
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
    """Returns the density with a Gaussian at each node, as wide as Papyan (2020) makes them with κ = 3."""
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
    """Returns the `Spectrum` of the cross-entropy's Hessian on these samples (EVIL's Figs. 6, 9 and 10).

    `over="kept"` leaves out the pruned coordinates. `over="all"` includes them, at zero. The first is a
    submatrix of the second, so its eigenvalues can never be the larger.

    >>> import torch
    >>> from torch import nn
    >>> from evil_lib.analysis import hessian_spectrum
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


@torch.enable_grad()
@true_float32()
def loss_surface(
    model: nn.Module, inputs: Tensor, labels: Tensor, radius: float = 0.25, points: int = 13, seed: int = 0
) -> pd.DataFrame:
    """Returns how far the loss `rise`s when the kept weights move by `x` and `y`, up to `radius` each way.

    In the rows whose `direction` is "sharpest", `x` and `y` are along the Hessian's first two eigenvectors.
    In those where it is "random", `x` is along a random direction. All three have length 1.

    >>> import torch
    >>> from torch import nn
    >>> from evil_lib.analysis import loss_surface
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
    rows = [("sharpest", x, y, loss(x * first + y * second) - at_centre) for x in steps for y in steps]
    rows += [("random", x, 0.0, loss(x * random) - at_centre) for x in steps]
    return pd.DataFrame(rows, columns=["direction", "x", "y", "rise"])
