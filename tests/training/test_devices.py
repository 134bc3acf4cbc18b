"""What a GPU needs of the step, as far as a machine without one can tell."""

from contextlib import nullcontext
from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import pytest
import torch
from device_helpers import STEADY, at_step, gpu
from helpers import same, tiny_run, tiny_trainer
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from evil_lib import InputError
from evil_lib.devices import chunk_size
from evil_lib.training import batches
from evil_lib.training.loop import Loop
from evil_lib.training.options import MachineOptions
from evil_lib.training.tracing import Obstacles


class Waits(TorchDispatchMode):
    """Lists what would make the host wait for a GPU. Reading a meta tensor's values raises by itself."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        output = operation(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs, output)) if isinstance(each, torch.Tensor)]
        mixed = any(each.is_meta for each in tensors) and any(each.is_cpu and each.ndim for each in tensors)
        if mixed and not (kwargs.get("non_blocking") or ("copy_" in str(operation) and args[-1] is True)):
            self.found.append(str(operation))
        return output


@pytest.mark.parametrize("method", STEADY)
def test_a_step_stays_on_its_device_and_never_waits_for_it(coloured, method):
    trainer = at_step(coloured, method, "meta")
    with Waits() as waits:
        trainer.advance()
    assert waits.found == []
    moments = [state["exp_avg"] for each in trainer.optimizers.all for state in each.state.values()]
    assert {moment.device.type for moment in moments} == {"meta"}


def test_a_wait_would_be_seen():
    with Waits() as waits:
        torch.ones(3, device="meta")[torch.arange(2)]
        torch.ones(3).to("meta")
    assert len(waits.found) == 2


@pytest.mark.parametrize("method", ["evil+irm+sam", "sfp-released+miro", "mrm+mixstyle", "sfp+mldg"])
def test_bf16_is_for_the_featurizers_training_passes_alone(coloured, method):
    trainer = tiny_trainer(coloured, method, advance=5, precision="bf16")
    kinds, module = [], trainer.network.featurizer.module
    for layer in (module.block2.conv, trainer.network.head):
        layer.register_forward_hook(lambda _, __, output: kinds.append(output.dtype))
    trainer.gradients(trainer.data.batch(0, 8), trainer.network.featurizer.prunable())
    assert set(kinds) == {torch.float32}
    kinds.clear()
    trainer.step = 17 if "evil" not in method else 19
    trainer.advance()
    assert kinds[-2:] == [torch.bfloat16, torch.float32]
    assert {weight.dtype for weight in trainer.network.parameters()} == {torch.float32}


def test_bf16_learns_as_float32_does(coloured):
    full, half = (tiny_run(coloured, "evil", steps=40, precision=each) for each in ("float32", "bf16"))
    assert not same(full.model, half.model)
    assert half.history.loss.mean() == pytest.approx(full.history.loss.mean(), rel=0.1)


def test_two_passes_are_not_compiled(coloured):
    with pytest.raises(InputError, match=r"SAM .*Unset compile"):
        tiny_run(coloured, "sam", compile=True)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
@pytest.mark.parametrize("graph", [False, True])
def test_a_compiled_run_follows_the_eager_one_through_mask_changes(coloured, device, graph):
    options = {"steps": 8, "optimizer": "sgd", "device": device, "swap_every": 0.25, "log_every": 1}
    method = "evil-random-recall"  # EVIL recalls among near ties, which a compiler's rounding reorders
    data = replace(coloured, augment=True)
    eager = tiny_run(data, method, **options)
    compiled = tiny_run(data, method, compile=True, graph=graph, **options)
    assert compiled.result["provenance"]["compile"]
    assert compiled.history.loss.tolist() == pytest.approx(eager.history.loss.tolist(), rel=0.01)


@pytest.mark.parametrize("method", ["evil+irm+sam", "sfp+dro", "sfp-released+coral", "rigl+rex"])
def test_a_recorded_step_would_use_nothing_on_the_cpu(coloured, method):
    trainer = at_step(coloured, method, "meta")
    trainer.advance()
    trainer._step.turn_to(trainer.step)
    with Obstacles() as obstacles:
        trainer._step.loss(*trainer._step.feed.inputs()[::2])[1].backward()
    assert obstacles.found == []


@pytest.mark.parametrize(
    ("available", "count", "chosen"), [(False, 2, "cpu"), (True, 0, "cpu"), (True, 2, "cuda")]
)
def test_one_test_chooses_the_device(monkeypatch, available, count, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    assert MachineOptions().torch_device().type == chosen
    with nullcontext() if chosen == "cuda" else pytest.raises(InputError, match="no device 'cuda:1'"):
        MachineOptions(device="cuda:1").torch_device()


def test_a_gpus_next_batch_is_decoded_while_it_works(monkeypatch):
    decoded = [Event() for _ in range(3)]
    monkeypatch.setattr(batches, "read", lambda piece: decoded[piece].set() or 10 * piece)
    pieces = batches.read_ahead(range(3), torch.device("cuda"))
    assert next(pieces) == 0
    assert (decoded[1].wait(10), decoded[2].is_set()) == (True, False)
    assert list(pieces) == [10, 20]


def test_a_gpu_evaluates_in_chunks_of_its_size(monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=80 * 2**30)
    )
    photos = torch.Size((1000, 3, 224, 224))
    assert [chunk_size(photos, torch.device(kind)) for kind in ("cpu", "cuda")] == [20, 104]


def test_mps_is_accepted_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert MachineOptions(device="mps").torch_device().type == "mps"
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(InputError, match="no device 'mps'"):
        MachineOptions(device="mps").torch_device()


class WithoutFloat64(TorchFunctionMode):
    """As on mps: what comes of the network's weights cannot be float64 until `cpu()` has fetched it."""

    def __init__(self, tensors):
        super().__init__()
        self.there = WeakIdKeyDictionary(dict.fromkeys(tensors))

    def __torch_function__(self, function, types, args=(), kwargs=None):
        output = function(*args, **kwargs or {})
        if any(isinstance(each, torch.Tensor) and each in self.there for each in tree_leaves(args)):
            if function is torch.Tensor.cpu:
                return output.clone()
            for each in (each for each in tree_leaves(output) if isinstance(each, torch.Tensor)):
                assert each.dtype != torch.float64, function
                self.there[each] = None
        return output


@pytest.mark.parametrize("method", ["evil+swad", "sfp+rebalance", "mrm", "sparseirm+mixup"])
def test_float64_work_is_done_on_the_cpu(coloured, method):
    trainer = tiny_trainer(coloured, method, steps=6, probes=["losses", "sharpness", "gradient-variance"])
    tensors = [
        *trainer.network.parameters(),
        *(v for p in trainer.parts for v in p.state_dict(keep_vars=True).values()),
    ]
    assert torch.float64 not in {tensor.dtype for tensor in tensors}
    loop = Loop(trainer, coloured)
    with WithoutFloat64(tensors):
        for _ in range(6):
            loop.advance()
        assert 0 <= loop.finish()["test_accuracy"] <= 1
        with pytest.raises(AssertionError):
            (2 * tensors[0]).double()
