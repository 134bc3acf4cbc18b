"""The GPU path: on the meta device anywhere, and on CUDA where there is one."""

from dataclasses import replace

import pytest
import torch
from helpers import same, tiny_run, tiny_trainer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from evil_lib import InputError
from evil_lib.methods import BUILT_IN, PARTS
from evil_lib.training.batches import TrainingSet
from evil_lib.training.trainer import Trainer

OBJECTIVES = [name for name in BUILT_IN if PARTS[name].kind == "objective"]
# With a step from which the next two hold no mask update and no evaluation, which do read the device.
STEADY = {
    **dict.fromkeys(
        [*OBJECTIVES, "rex+sam", "evil+dro", "rigl", "evil-released", "sfp-released", "swad"], 201
    ),
    **{"mrm": 251, "sparseirm": 301, "sfp": 501},
    **dict.fromkeys(["rebalance", "jtt", "lff", "dro+inferred-domains"], 201),
}
gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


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
        if mixed and not kwargs.get("non_blocking"):
            self.found.append(str(operation))
        return output


def at_step(data, method, device, **options):
    """A trainer on `device` that has its masks, without the steps before."""
    cpu, step = tiny_trainer(data, method, steps=1000, **options), STEADY[method]
    cpu.arrange()
    for earlier in sorted({0, cpu.warmup_steps, min(cpu.settled_at, step)}):
        cpu.step = earlier
        for part in cpu.parts:
            part.before_step(cpu)
    samples = TrainingSet(
        data.train.images, data.train.labels, data.train.domains, 0, torch.device(device), True
    )
    samples.regroup(cpu.data.domains)
    trainer = Trainer(cpu.network, cpu.parts, samples, cpu.options)
    trainer._arranged = True  # that reads the device, once
    trainer.step = step
    return trainer


@pytest.mark.parametrize("method", STEADY)
def test_a_step_stays_on_its_device_and_never_waits_for_it(coloured, method):
    trainer = at_step(coloured, method, "meta")
    with Waits() as waits:
        trainer.advance()
    assert waits.found == []
    moments = [state["exp_avg"] for each in trainer.optimizers for state in each.state.values()]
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


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=gpu)]
)
def test_a_compiled_run_follows_the_eager_one_through_mask_changes(coloured, device):
    options = {"steps": 8, "optimizer": "sgd", "device": device, "swap_every": 0.25, "log_every": 1}
    eager, compiled = (tiny_run(coloured, "evil", compile=each, **options) for each in (False, True))
    assert compiled.result["provenance"]["compile"]
    assert compiled.history.loss.tolist() == pytest.approx(eager.history.loss.tolist(), rel=0.01)


@pytest.mark.parametrize("method", [pytest.param(name, marks=gpu) for name in BUILT_IN])
@pytest.mark.parametrize("options", [{}, {"fused": True, "precision": "bf16"}])
def test_every_method_trains_on_cuda_by_default(coloured, method, options):
    probes = ["losses", "sharpness", "gradient-variance"]
    run = tiny_run(replace(coloured, augment=True), method, device="auto", probes=probes, **options)
    assert run.result["provenance"]["device"] == "cuda"
    assert run.result["density"] == tiny_run(coloured, method).result["density"]


@pytest.mark.parametrize("method", [pytest.param(name, marks=gpu) for name in STEADY])
def test_a_step_never_waits_for_cuda(coloured, method):
    trainer = at_step(coloured, method, "cuda")
    trainer.advance()
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.advance()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.losses[trainer.step - 1] != 0
