import pytest
import torch
from helpers import tiny_trainer

from evil_lib.devices import usable_gpus
from evil_lib.methods import BUILT_IN, PARTS
from evil_lib.training.batches import TrainingSet
from evil_lib.training.loop import Trainer

OBJECTIVES = [name for name in BUILT_IN if PARTS[name].kind == "objective"]
# With a step from which the next two hold no mask update and no evaluation, which do read the device.
STEADY = {
    **dict.fromkeys(
        [*OBJECTIVES, "rex+sam", "evil+dro", "rigl", "evil-released", "sfp-released", "swad"], 201
    ),
    **{"mrm": 251, "sparseirm": 301, "sfp": 501},
    **dict.fromkeys(["rebalance", "jtt", "lff", "dro+inferred-domains"], 201),
}
gpu = [pytest.mark.gpu, pytest.mark.skipif(not usable_gpus(), reason="needs a GPU")]


def at_step(data, method, device, **options):
    """A trainer on `device` that has its masks, without the steps before."""
    cpu, step = tiny_trainer(data, method, steps=1000, **options), STEADY.get(method, 501)
    cpu.begin()
    for earlier in sorted({0, cpu.timeline.warmup_steps, min(cpu.timeline.settled_at, step)}):
        cpu.step = earlier
        for part in cpu.parts:
            part.before_step(cpu)
    samples = TrainingSet(
        data.train.images, data.train.labels, data.train.domains, 0, torch.device(device), True
    )
    samples.regroup(cpu.data.domains)
    trainer = Trainer(cpu.network, cpu.parts, samples, cpu.options)
    trainer.begun = True  # that reads the device, once
    trainer.step = step
    return trainer
