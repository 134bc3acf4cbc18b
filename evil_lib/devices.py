"""The device that trains: choosing it, its arithmetic, how much it takes at once, and handing it values."""

import ctypes
import os
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from data_prep.support.errors import InputError

BYTES_A_PIXEL = 16384  # of a GPU's memory: enough for a ResNet-50's Hessian, or for many workers to predict
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's names for its settings
KEPT_BYTES, LARGEST_REUSED_BYTES = 2**30, 2**28

_preferred = "auto"


def prefer(name: str) -> None:
    """Makes `device="auto"` mean this device from now on, as a lesson's `device` parameter does."""
    global _preferred
    if name != "auto":
        find_device(name)
    _preferred = name


def find_device(name: str = "auto") -> torch.device:
    """Returns the device of that name. `auto` is the first card that PyTorch can use, or else the CPU."""
    name, usable = _preferred if name == "auto" else name, usable_gpus()
    if name == "auto":
        if not usable and _gpu_count():
            warnings.warn(f"The CPU is used. {_no_kernels(0)}", stacklevel=1)
        return torch.device("cuda", usable[0]) if usable else torch.device("cpu")
    cards = {f"cuda:{index}": index for index in range(_gpu_count())}
    if cards:
        cards["cuda"] = torch.cuda.current_device()
    present = ["auto", "cpu", *sorted(cards), *(["mps"] if torch.backends.mps.is_available() else [])]
    if name not in present:
        raise InputError(f"This machine has no device {name!r}. Choose from: {', '.join(present)}.")
    if name in cards and cards[name] not in usable:
        raise InputError(_no_kernels(cards[name]))
    return torch.device(name)


def usable_gpus() -> list[int]:
    """Returns the numbers of the CUDA cards for which the installed PyTorch has kernels."""
    return [index for index in range(_gpu_count()) if _has_kernels(index)]


def _gpu_count() -> int:
    # `device_count` alone also counts cards that the driver cannot open.
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _has_kernels(index: int) -> bool:
    """Machine code (sm) runs on later cards of its own generation, and PTX (compute) on every later card."""
    card = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # AMD's builds name their targets otherwise
        return True
    return any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in built
    )


def _no_kernels(index: int) -> str:
    return (
        f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)}. "
        "Install a build that has: see 'Which PyTorch' in docs/install.md."
    )


def has_bf16(device: torch.device) -> bool:
    """Returns whether the hardware has bfloat16 instructions. Imitating them is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    instructions = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(instructions.get(name) for name in ("avx512_bf16", "amx_bf16"))


@contextmanager
def true_float32() -> Iterator[None]:
    """In here, cuDNN's convolutions are in float32 and repeatable. Left alone, it rounds their operands to
    TF32's ten bits, and adds in an order that changes from call to call."""
    cudnn: Any = torch.backends.cudnn  # not by `cudnn.flags`, which fails once a user has set a precision
    usual = cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark
    cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark = "ieee", True, False
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark = usual


def chunk_size(shape: torch.Size, device: torch.device | None = None) -> int:
    """Returns how many images to evaluate at once. A CPU is fastest on few, and a GPU on as many as fit."""
    pixels, most = 2**20, 256
    if device and device.type == "cuda":
        pixels, most = torch.cuda.get_device_properties(device).total_memory // BYTES_A_PIXEL, 4096
    return max(16, min(most, pixels // shape[2:].numel()))


def fill(place: Tensor, values: Tensor) -> None:
    """Copies values from the CPU into a tensor on the device, without waiting for the device."""
    place.copy_(values.pin_memory() if place.is_cuda else values, non_blocking=not place.is_mps)


def send(values: Tensor, like: Tensor) -> Tensor:
    """Returns the values on `like`'s device, and in its type if both are floats.

    A plain `to`, or indexing with a CPU tensor, would wait for all the work that a GPU has queued.
    """
    floats = values.is_floating_point() and like.is_floating_point()
    return values.to(like.dtype if floats else values.dtype).to(like.device, non_blocking=not like.is_mps)


def keep_freed_memory() -> None:
    """Tells glibc to keep large freed blocks, which each step on a CPU would otherwise fault in again.

    This holds for the whole process and cannot be undone, so only processes of our own call it: the `evil`
    command and a sweep's workers. It does nothing if the user has set the allocator up.
    """
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        mallopt = ctypes.CDLL(None).mallopt
        if not mallopt(MMAP_THRESHOLD, LARGEST_REUSED_BYTES):
            mallopt(MMAP_THRESHOLD, 2**25)  # the most that older versions take
        mallopt(TRIM_THRESHOLD, KEPT_BYTES)
