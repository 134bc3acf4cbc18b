"""A run that cannot work is refused at once, with the option to change."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from helpers import TINY, tiny_run

from evil_lib import InputError
from evil_lib.runs.spec import resolve
from evil_lib.training.loop import Trainer

TOO_MUCH = [
    ({"steps": 10**12}, "steps must be at least 1 and at most 10,000,000"),
    ({"batch_size": 10**9}, "batch_size must be at least 1 and at most 100,000"),
    ({"width": 10**6}, "width must be at least 1 and at most 4,096"),
    ({"method": "arm", "arm_width": 10**6}, "arm_width must be"),
    ({"network": "wrn-60002"}, "depth is at most 1000"),
    ({"network": "wrn-16-5000"}, "widening at most 99"),
    # Within the limits, but not within the cap or a machine.
    ({"batch_size": 100_000}, "not enough memory.*batch_size=100000, width=16"),
    ({"network": "wrn-110-99", "width": 4096}, "not enough memory to train wrn-110-99.*width=4096"),
    ({"network": "sfp-vgg", "width": 4096}, "not enough memory.*width=4096"),
    ({"batch_size": 100_000, "width": 256}, "not enough memory.*batch_size=100000, width=256"),
    ({"method": "arm", "arm_width": 256, "batch_size": 100_000}, "not enough memory.*arm_width=256"),
]
UNDER_A_CAP = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (12 * 2**30,) * 2)
import evil_lib
from evil_lib.runs.conformance import stripes
for options in json.loads(sys.argv[1]):
    try:
        evil_lib.train(stripes(28), **{"cache": False, "steps": 1, "device": "cpu"} | options)
    except evil_lib.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_too_much_is_refused_within_12_gb_and_45_seconds():
    command = [sys.executable, "-c", UNDER_A_CAP, json.dumps([options for options, _ in TOO_MUCH])]
    said = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", timeout=45, check=True).stdout
    for line, (_, message) in zip(said.splitlines(), TOO_MUCH, strict=True):
        assert re.search(message, line)


@pytest.mark.parametrize(
    ("fail", "kind", "message"),
    [
        (lambda: torch.empty(2**60, dtype=torch.uint8), InputError, "one of: batch_size=8, width=4[.]"),
        (lambda: torch.ones(2) @ torch.ones(3), RuntimeError, "size"),
    ],
)
def test_memory_that_runs_out_in_a_step_names_the_options(coloured, monkeypatch, fail, kind, message):
    monkeypatch.setattr(Trainer, "advance", lambda _: fail())
    with pytest.raises(kind, match=message):
        tiny_run(coloured, "erm")


def with_a_domain_of(data, count):
    last = data.train.domains == data.train.domains.max()
    return replace(data, train=data.train[~last | (last.cumsum(0) <= count)])


@pytest.mark.parametrize(
    ("method", "options", "least"),
    [("evil", {}, 4), ("evil-class-labels+sam", {}, 4), ("evil-released", {"first_mask": "fisher"}, 2)],
)
def test_a_tiny_domain_is_refused_before_training(coloured, method, options, least):
    with pytest.raises(InputError, match=f"at least {least} training samples.* has {least - 1}"):
        resolve(with_a_domain_of(coloured, least - 1), method, TINY | options)
    assert tiny_run(with_a_domain_of(coloured, least), method, **options).result["density"] < 1


def test_but_not_if_no_weight_is_scored_on_it(coloured):
    assert tiny_run(with_a_domain_of(coloured, 1), "evil", steps=1).events.event.tolist() == ["prune"]
