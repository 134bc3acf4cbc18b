"""A pretend CUDA or MPS device, on which whole workflows run with real values.

Every tensor really lies on the CPU. The device keeps a list of the storages that it is said to hold, answers
for their tensors when they are asked where they are, and refuses what the real one would. It shows nothing of
speed, rounding, streams or graphs.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
import torch._dynamo  # the optimisers import it late, and it must not see the pretence
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# These may be handed tensors of two devices.
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "__deepcopy__"}
# Elsewhere, a single number on the CPU goes with any device.
TAKE_NO_CPU_NUMBER = {"stack", "cat", "column_stack"}
PRODUCTS = {"matmul", "__matmul__", "mm", "mv", "bmm", "dot", "einsum", "linear"}


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class PretendDevice(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.storages = kind, set()

    def tensors_held(self):
        return sum(not storage.expired() for storage in self.storages)

    def holds(self, tensor):
        return StorageWeakRef(tensor.untyped_storage()) in self.storages

    def adopt(self, result):
        for tensor in tensors_in(result):
            if self.kind == "mps" and tensor.dtype == torch.float64:
                raise TypeError("MPS has no float64.")
            self.storages.add(StorageWeakRef(tensor.untyped_storage()))
        return result

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self.attribute(function, *args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        inputs = tensors_in(args, kwargs)
        here = any(map(self.holds, inputs))
        if kwargs.get("device") is not None:  # a new tensor, made where it is asked for
            here = torch.device(kwargs["device"]).type == self.kind
            if name == "as_tensor" and isinstance(args[0], Tensor):
                return self.move("to", *args, **kwargs)
            if here:
                kwargs["device"] = "cpu"
        elif here:
            self.refuse_mixing(name, args, [each for each in inputs if not self.holds(each)])
        if not here:
            return function(*args, **kwargs)
        self.refuse_missing(name, args, kwargs)
        result = function(*args, **kwargs)
        return result if name == "copy_" else self.adopt(result)

    def attribute(self, getter, tensor):
        value, name = getter(tensor), getter.__self__.__name__
        if not self.holds(tensor):
            return value
        answers = {f"is_{kind}": kind == self.kind for kind in ("cpu", "cuda", "mps")}
        return (answers | {"device": torch.device(self.kind, 0)}).get(name, self.adopt(value))

    def move(self, name, tensor, *targets, device=None, non_blocking=False, copy=False, **changes):
        arrives = self.holds(tensor) if name in ("to", "type_as") else name == self.kind
        for target in (*targets, device):
            if isinstance(target, Tensor):
                arrives, changes["dtype"] = self.holds(target), target.dtype
            elif isinstance(target, torch.dtype):
                changes["dtype"] = target
            elif isinstance(target, str | torch.device):
                arrives = torch.device(target).type == self.kind
        moved = tensor.to(copy=copy or arrives != self.holds(tensor), **changes)
        return self.adopt(moved) if arrives else moved

    def refuse_mixing(self, name, args, on_cpu):
        if name in MAY_MIX:
            return
        if name in ("__getitem__", "__setitem__") and self.holds(args[0]):
            # An index may be on the CPU, and so may what is written to a plain slice.
            values = tensors_in(args[2:]) if tensors_in(args[1]) else []
            on_cpu = [each for each in values if not self.holds(each)]
        written = args[0] if name.endswith("_") and not name.endswith("__") else None
        if any(each.ndim or each is written or name in TAKE_NO_CPU_NUMBER for each in on_cpu):
            raise RuntimeError(f"{name} got tensors on two devices, {self.kind} and cpu.")

    def refuse_missing(self, name, args, kwargs):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"NumPy cannot read a tensor on {self.kind}.")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"A CPU's generator cannot draw on {self.kind}.")
        if name in PRODUCTS and not all(each.is_floating_point() for each in tensors_in(args)):
            raise RuntimeError(f"{self.kind} cannot multiply matrices of integers.")
        if self.kind == "mps" and name == "adaptive_avg_pool2d":
            sides = zip(args[0].shape[-2:], torch.nn.modules.utils._pair(args[1]), strict=True)
            if any(max(pair) % min(pair) for pair in sides):
                raise RuntimeError("MPS pools only between sides of which one divides the other.")
        if self.kind == "mps" and name == "grid_sample" and kwargs.get("padding_mode") == "border":
            raise RuntimeError("MPS has no border padding in PyTorch 2.11.")


@contextmanager
def pretending(kind):
    """In here, the machine has that device and no other."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: kind == "cuda")
        patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        card = {
            "device_count": 1,
            "current_device": 0,
            "_exchange_device": -1,
            "_maybe_exchange_device": -1,
            "get_arch_list": ["sm_80"],
            "get_device_capability": (8, 0),
            "get_device_properties": SimpleNamespace(total_memory=16 * 2**30),
            "is_current_stream_capturing": False,
        }
        for name, answer in card.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        for name in ("manual_seed", "get_rng_state", "set_rng_state", "synchronize"):
            patch.setattr(getattr(torch, kind), name, lambda *_, **__: None)
        patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
        with PretendDevice(kind) as device:
            yield device
