import copy
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import evil_lib
from evil_lib.methods import PARTS
from evil_lib.networks.network import Network
from evil_lib.runs.config import Config
from evil_lib.runs.spec import resolve
from evil_lib.training.batches import Batch, TrainingSet
from evil_lib.training.loop import Trainer

ROOT = Path(__file__).parents[1]
TINY = {"steps": 20, "width": 4, "batch_size": 8, "lr": 0.01, "device": "cpu"}


def tiny_run(data, method, **options):
    return evil_lib.train(data, method, **{"cache": False, **TINY, **options})


def tiny_trainer(data, method, advance=0, **options):
    trainer = resolve(data, method, TINY | options).new_trainer(data)
    for _ in range(advance):
        trainer.advance()
    return trainer


def state(module):
    return copy.deepcopy(module.state_dict())


def same(first, second):
    """Whether two modules or state dicts are equal, bit for bit."""
    first, second = (x if isinstance(x, dict) else x.state_dict() for x in (first, second))
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def picture(label, seed):
    """Noise in which the channel `label` is bright."""
    pixels = np.random.default_rng(seed).integers(0, 100, (16, 16, 3), dtype=np.uint8)
    pixels[..., label] += 150
    return Image.fromarray(pixels)


def image_folder(root, classes=("cat", "dog", "fox"), domains=("field", "home", "studio")):
    for seed, (domain, name, number) in enumerate(product(domains, classes, range(5))):
        (root / domain / name).mkdir(parents=True, exist_ok=True)
        picture(classes.index(name), seed).save(root / domain / name / f"{number}.png")
    return root


def linear_trainer(method, inputs=None, labels=None, **options):
    """Linear(4, 5), tanh and Linear(5, 3) in float64. Every step is on the same 3 domains of 6 samples."""
    torch.manual_seed(0)
    if inputs is None:
        inputs, labels = torch.randn(18, 4, dtype=torch.float64), torch.randint(3, (18,))
    network = Network(nn.Sequential(nn.Linear(4, 5), nn.Tanh()), nn.Linear(5, 3), (4,), ())
    config = Config.resolve(
        method, {"steps": 8, "batch_size": 6, "lr": 0.05, "schedule": "constant"} | options
    )
    parts = [PARTS[name](chosen, config.run, 3) for name, chosen in config.parts.items()]
    for part in parts:
        part.prepare(network)
    batch = Batch(inputs, labels, torch.arange(3).repeat_interleave(6))
    data = TrainingSet(*batch[:3], 0, torch.device("cpu"))
    data.batch = data.gather = lambda *_: batch
    return Trainer(network.double(), [part.double() for part in parts], data, config.run)


def objective_of(trainer):
    return next(part for part in trainer.parts if part.kind == "objective")
