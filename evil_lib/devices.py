"""The device that trains: how much it takes at once, and handing it values from the CPU."""

import torch
from torch import Tensor

BYTES_A_PIXEL = 16384  # of a GPU's memory: enough for a ResNet-50's Hessian, or for many workers to predict


def chunk_size(shape: torch.Size, device: torch.device | None = None) -> int:
    """Images in a pass that needs no gradient. A CPU is fastest on few, and a GPU on as many as fit."""
    pixels, most = 2**20, 256
    if device and device.type == "cuda":
        pixels, most = torch.cuda.get_device_properties(device).total_memory // BYTES_A_PIXEL, 4096
    return max(16, min(most, pixels // shape[2:].numel()))


def fill(place: Tensor, values: Tensor) -> None:
    """Copy from the CPU into a tensor that is on the device already. From pinned memory, nothing waits."""
    place.copy_(values.pin_memory() if place.is_cuda else values, non_blocking=not place.is_mps)


def send(values: Tensor, like: Tensor) -> Tensor:
    """To `like`'s device, and its type if both are floats. A plain `to`, or indexing with a CPU tensor, would
    wait for all the work that a GPU has queued."""
    floats = values.is_floating_point() and like.is_floating_point()
    return values.to(like.dtype if floats else values.dtype).to(like.device, non_blocking=not like.is_mps)


def gpu_count() -> int:
    """The one test for CUDA. `device_count` alone also counts GPUs that the driver cannot open."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
