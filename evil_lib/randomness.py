"""Random streams as pure functions of the seed, a purpose and a position.

No stream has state to save, and drawing from one cannot disturb another. So one seed gives every method
the same start and the same batches, and looking at a run changes nothing.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(*key: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7], "big")


def stream(*key: object) -> torch.Generator:
    """Returns the generator for that key. It is a CPU's, so that draws do not depend on the device."""
    return torch.Generator().manual_seed(derive_seed(*key))


def draw_beta(alpha: float, count: int) -> torch.Tensor:
    """Returns draws from Beta(α, α), by the global generator. In float32, a small α would underflow."""
    concentration = torch.tensor(alpha, dtype=torch.float64)
    return torch.distributions.Beta(concentration, concentration).sample((count,))


@contextmanager
def seeded(*key: object, device: torch.device | None = None) -> Iterator[None]:
    """Seeds torch's global generators, which initialisers and dropout use, and puts them back after."""
    gpus = [device] if device is not None and device.type in ("cuda", "mps") else []
    seed = derive_seed(*key)
    with torch.random.fork_rng(devices=gpus, device_type=gpus[0].type if gpus else "cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu if gpu.type == "cuda" else -1):  # -1 chooses none
                torch.get_device_module(gpu).manual_seed(seed)
        yield
