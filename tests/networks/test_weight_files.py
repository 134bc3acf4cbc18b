"""Checkpoints as Lightning and DomainBed write them."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import same
from torch import nn

from data_prep import InputError
from evil_lib.networks.pretrained import _weight_names, backbone

BUILT = []


class AttributeDict(dict):
    pass


class Settings:
    def __reduce__(self):
        return note, ("built",)


def note(word):
    BUILT.append(word)


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def opened(path):
    return backbone("test_resnet", (3, 32, 32), True, str(path)).backbone


@pytest.fixture(scope="module")
def state():
    return timm.create_model("test_resnet", num_classes=0).state_dict()


HEAD = {"head.weight": torch.ones(2, 96), "fc.weight": torch.ones(2, 96)}
SETTINGS = AttributeDict(
    lr=np.float64(0.1), args=argparse.Namespace(data=Path("x")), own=Settings(), more=defaultdict(list, a=[1])
)
CHECKPOINTS = {
    "lightning": lambda state: {"state_dict": under("model.", state | HEAD), "hyper_parameters": SETTINGS},
    "compiled": lambda state: {"state_dict": under("net._orig_mod.backbone.", state) | HEAD, "epoch": 3},
    "domainbed": lambda state: {
        "model_hparams": {"lr": np.float64(1e-4), "batch": np.int64(8), "steps": np.arange(3)},
        "model_dict": under("featurizer.network.", state) | under("network.0.network.", state) | HEAD,
    },
    "domainbed with an average": lambda state: {
        "model_dict": under("network_sma.0.network.", {key: value * 0 for key, value in state.items()})
        | under("featurizer.network.", state)
    },
    "the tutorial's": lambda state: {"model_state_dict": under("module.", state), "loss": torch.ones(1)},
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_checkpoint_gives_its_network_and_none_of_its_objects_is_built(tmp_path, state, kind):
    torch.save(CHECKPOINTS[kind](state), tmp_path / "model.pkl")
    allowed = set(torch.serialization.get_safe_globals())
    assert same(opened(tmp_path / "model.pkl"), state)
    assert (BUILT, set(torch.serialization.get_safe_globals())) == ([], allowed)


def test_looking_for_the_prefix_draws_no_random_number():
    _weight_names.cache_clear()
    before = torch.get_rng_state()
    assert "bn1.weight" in _weight_names("test_resnet")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            lambda state: under("student.", state) | under("teacher.", {k: v + 1 for k, v in state.items()}),
            "two such networks, under 'student.' and 'teacher.'",
        ),
        (lambda state: under("model.", dict(list(state.items())[1:])), "it lacks conv1"),
        (lambda _: nn.Linear(2, 2), "pickled model is never opened"),
        (lambda _: {"epoch": 3}, "holds no tensors"),
    ],
)
def test_a_file_that_does_not_hold_one_network_is_refused(tmp_path, state, content, message):
    torch.save(content(state), tmp_path / "model.ckpt")
    with pytest.raises(InputError, match=message):
        opened(tmp_path / "model.ckpt")
