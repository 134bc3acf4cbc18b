"""What a GPU needs of the step, as far as a machine without one can tell."""

from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import pytest
import torch
from device_helpers import STEADY, at_step, gpu
from helpers import same, tiny_run, tiny_trainer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from evil_lib import InputError, devices
from evil_lib.devices import chunk_size
from evil_lib.lessons import Lesson
from evil_lib.training import batches
from evil_lib.training.acceleration import Obstacles
from evil_lib.training.options import MachineOptions

CUDA_13 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"  # what PyTorch's usual build has kernels for


@pytest.fixture
def with_bf16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})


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
def test_bf16_is_for_the_featurizers_training_passes_alone(coloured, method, with_bf16):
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


def test_bf16_learns_as_float32_does(coloured, with_bf16):
    full, half = (tiny_run(coloured, "evil", steps=40, precision=each) for each in ("float32", "bf16"))
    assert half.result["provenance"]["bf16"]
    assert not same(full.model, half.model)
    assert half.history.loss.mean() == pytest.approx(full.history.loss.mean(), rel=0.1)


def test_two_passes_are_not_compiled(coloured):
    with pytest.raises(InputError, match=r"sam .*Unset compile"):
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
    trainer.feed.turn_to(trainer.step)
    with Obstacles() as obstacles:
        trainer.loss(*trainer.feed.inputs()[::2])[1].backward()
    assert obstacles.found == []


def with_cards(monkeypatch, built, *capabilities, available=True):
    answers = {
        "is_available": lambda: available,
        "device_count": lambda: len(capabilities),
        "current_device": lambda: 0,
        "get_arch_list": built.split,
        "get_device_capability": lambda device: capabilities[getattr(device, "index", device)],
        "get_device_name": lambda _: "GTX 1080",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)


@pytest.mark.parametrize(
    ("built", "cards", "usable"),
    [
        (CUDA_13, [(6, 1), (7, 0), (7, 5), (8, 9), (12, 1), (13, 0)], [2, 3, 4, 5]),
        ("sm_50 sm_60 sm_70 sm_90a", [(6, 1), (9, 0), (10, 0), (12, 0)], [0, 1]),
        ("gfx90a gfx1100", [(11, 0)], [0]),
    ],
)
def test_a_card_is_usable_if_torch_has_kernels_for_it(monkeypatch, built, cards, usable):
    with_cards(monkeypatch, built, *cards)
    assert devices.usable_gpus() == usable
    assert devices.find_device() == torch.device("cuda", usable[0])


def test_a_card_without_kernels_is_passed_over_with_the_reason(monkeypatch, coloured):
    with_cards(monkeypatch, CUDA_13, (6, 1))
    with pytest.warns(UserWarning, match="no kernels for the GTX 1080"):
        assert devices.find_device().type == "cpu"
    for name in ("cuda", "cuda:0"):
        with pytest.raises(InputError, match="no kernels for the GTX 1080"):
            tiny_run(coloured, "erm", device=name)


def test_a_card_that_the_driver_cannot_open_is_not_there(monkeypatch):
    with_cards(monkeypatch, CUDA_13, (8, 0), available=False)
    assert devices.find_device().type == "cpu"
    with pytest.raises(InputError, match="no device 'cuda:0'"):
        devices.find_device("cuda:0")


def test_a_lessons_device_is_what_auto_means_until_the_next_lesson(monkeypatch, tmp_path):
    with_cards(monkeypatch, CUDA_13, (8, 0))
    Lesson(out=str(tmp_path), device="cpu")
    assert [devices.find_device(name).type for name in ("auto", "cuda")] == ["cpu", "cuda"]
    Lesson(out=str(tmp_path))
    assert devices.find_device().type == "cuda"
    with pytest.raises(InputError, match="no device 'tpu'"):
        Lesson(out=str(tmp_path), device="tpu")


def test_a_run_asks_cudnn_for_float32_and_then_leaves_it_as_it_was(coloured, monkeypatch):
    def settings():
        return cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark

    cudnn, seen = torch.backends.cudnn, set()
    monkeypatch.setattr(cudnn, "benchmark", True)
    before = settings()
    tiny_run(coloured, "erm", steps=2, on_log=lambda _: seen.add(settings()))
    assert (seen, settings()) == ({("ieee", True, False)}, before)


def test_bf16_gives_way_to_float32_on_a_cpu_that_lacks_it(coloured, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx512_bf16": False})
    with pytest.warns(UserWarning, match="trains in float32"):
        asked = tiny_run(coloured, "evil", precision="bf16")
    assert same(asked.model, tiny_run(coloured, "evil").model)
    assert (asked.config["precision"], asked.result["provenance"]["bf16"]) == ("bf16", False)


def test_and_on_a_card_that_lacks_it(monkeypatch):
    with_cards(monkeypatch, CUDA_13, (7, 5), (8, 0))
    assert [devices.has_bf16(torch.device(name)) for name in ("cuda:0", "cuda:1", "mps")] == [
        False,
        True,
        False,
    ]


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
