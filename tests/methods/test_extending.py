"""A user's own method and network, defined as a notebook cell defines them: with no source file."""

import math
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
import torch
from helpers import TINY, same, tiny_run
from safetensors.numpy import save_file
from torch import nn

import evil_lib
from evil_lib import InputError
from evil_lib.cli import main
from evil_lib.methods import PARTS
from evil_lib.runs.fingerprint import fingerprint, own_code, own_files
from evil_lib.runs.spec import resolve
from evil_lib.runs.train import train_together

pytestmark = pytest.mark.usefixtures("registry")

CELL = """
import functools, torch, evil_lib
from torch import nn

SCALE = {"value": torch.tensor(1.0)}

@functools.cache
def floor():
    return 0.5

@torch.no_grad()
def weights(losses, gamma, offset=0.0):
    return floor() + offset + (1 - (-losses).exp()) ** gamma

@evil_lib.register("focal")
class Focal(evil_lib.Objective):
    gamma = evil_lib.option(2, "How much easy samples are discounted", search=(0.5, 5))
    share = 1.0

    def loss(self, forward, step):
        scale = self.share * SCALE["value"]
        return scale * (weights(forward.losses, self.options.gamma) * forward.losses).mean()

class Body(nn.Sequential):
    def __init__(self, channels):
        first = nn.Conv2d(channels, 8, 3, 2)
        super().__init__(first, nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU(), nn.Flatten())

@evil_lib.register("my-net")
def my_net(image_shape):
    return Body(image_shape[0])
"""


def define(cell=CELL):
    namespace = {"__name__": "__main__"}
    exec(cell, namespace)
    return namespace


def cached(data, **options):
    return tiny_run(data, "focal", network="my-net", cache=True, steps=3, **options)


def test_own_parts_combine_with_ours_and_conform(coloured):
    define()
    assert evil_lib.check("focal+sam", network="my-net").all(axis=None)
    assert evil_lib.check("sfp+mixstyle+swad", network="my-net").all(axis=None)
    run = tiny_run(coloured, "EVIL-focal", gamma="0.5")
    assert (run.config["method"], run.config["gamma"]) == ("evil+focal", 0.5)
    assert tiny_run(coloured, "focal", trial=1).config["gamma"] != 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (".mean()", ".sum()"),
        ("share = 1.0", "share = 2.0"),
        ("1 - (-losses)", "2 - (-losses)"),
        ("offset=0.0", "offset=0.5"),
        ("return 0.5", "return 0.25"),
        ("tensor(1.0)", "tensor(3.0)"),
        ("nn.ReLU(), nn.Flatten", "nn.Tanh(), nn.Flatten"),
    ],
)
def test_an_edit_anywhere_is_never_answered_with_the_old_run(coloured, tmp_path, old, new):
    define()
    first = cached(coloured)
    cached(coloured, out=tmp_path)
    define(CELL.replace(old, new))
    assert not same(cached(coloured).model, first.model)
    with pytest.raises(InputError, match="has been edited since"):
        cached(coloured, out=tmp_path)
    define("\n# moved and commented\n" + CELL)
    assert cached(coloured).result["seconds"] == first.result["seconds"]


def test_a_value_changed_in_a_later_cell_counts(coloured):
    namespace = define()
    first = cached(coloured)
    namespace["SCALE"]["value"] += 1
    assert cached(coloured).result["own_code"] != first.result["own_code"]


def test_a_packages_inner_module_and_a_builtin_count_but_a_namesake_of_an_attribute_does_not():
    package, inner = ModuleType("mine"), ModuleType("mine.inner")
    package.inner, inner.penalty = inner, math.log
    namespace = {"__name__": "__main__", "mine": package}
    exec("def loss(forward): return mine.inner.penalty(forward.losses)", namespace)
    first = fingerprint(namespace["loss"])
    namespace["losses"] = [1, 2]
    assert fingerprint(namespace["loss"]) == first
    inner.penalty = math.log2
    assert fingerprint(namespace["loss"]) != first


def test_code_that_changes_under_a_run_is_a_warning(coloured, tmp_path):
    with pytest.warns(UserWarning, match="Training changed a value"):
        define(CELL.replace("        scale =", "        SCALE[step] = 1\n        scale ="))
        cached(coloured, out=tmp_path)
    with pytest.warns(UserWarning, match="edited since the run"):
        evil_lib.load_run(tmp_path)


def test_inherited_options_and_shared_layers_work(coloured, tmp_path):
    class Base(evil_lib.Objective):
        boost = evil_lib.option(2.0)

    @evil_lib.register("child")
    class Child(Base):
        def loss(self, forward, step):
            return self.options.boost * forward.losses.mean()

    @evil_lib.register("twice")
    def twice(shape):
        shared = nn.Linear(8, 8)
        return nn.Sequential(nn.Flatten(), nn.Linear(shape.numel(), 8), shared, nn.ReLU(), shared)

    run = tiny_run(coloured, "evil+child", network="twice", out=tmp_path, boost=3)
    assert same(evil_lib.load_run(tmp_path).model, run.model)


def test_a_new_kernel_finds_the_same_code_the_same():
    define()
    script = f"{CELL}\nfrom evil_lib.runs.fingerprint import own_code\nprint(own_code('focal', 'my-net'))"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, encoding="utf-8"
    ).stdout
    assert printed.strip() == str(own_code("focal", "my-net"))


def test_a_stored_run_needs_its_definition_to_open_but_not_to_be_reported(coloured, tmp_path):
    define()
    cached(coloured, out=tmp_path)
    del PARTS["focal"]
    with pytest.raises(InputError, match="defines focal, network my-net"):
        evil_lib.load_run(tmp_path)
    assert list(evil_lib.compare(tmp_path).index) == ["focal"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"focal"', '"irm"', "already means irm"),
        ('"focal"', '"evil-irm"', r"already means evil\+irm"),
        ('"focal"', '"My Loss"', "a-z, digits and hyphens"),
        ('"my-net"', '"resnet18"', "a network already"),
        ("gamma = ", "lr = ", "lr is an option of every run"),
        ("gamma = ", "rho = ", "Two parts of"),
        (").mean()", ")", "must be one number"),
        (").mean()", ").mean().detach()", "has no gradient"),
        ("def loss(", "def compute_loss(", "overrides no hook"),
        (", nn.Flatten()", "", "one vector of features"),
        ("Body(image_shape[0])", "Body(7)", "cannot take images of shape"),
    ],
)
def test_mistakes_are_named(coloured, old, new, message):
    with pytest.raises(InputError, match=message):
        define(CELL.replace(old, new))
        tiny_run(coloured, "focal+sam", network="my-net")


def test_the_command_trains_a_method_from_a_file(tmp_path):
    (tmp_path / "mine.py").write_text(CELL, encoding="utf-8")
    command = "train --dataset rotated-mnist --method evil+focal --steps 5 --set digits=sample --set width=2"
    command = [*command.split(), "--out", str(tmp_path / "run")]
    assert main(command) == 2
    assert main([*command, "--code", str(tmp_path / "mine.py")]) == 0
    assert list(evil_lib.load_run(tmp_path / "run").result["own_code"]) == ["focal"]


def test_an_option_is_also_an_attribute_of_its_part(coloured):
    define()
    expected = tiny_run(coloured, "focal", gamma=0.5, steps=3).model.state_dict()
    define(CELL.replace("self.options.gamma", "self.gamma"))
    assert same(tiny_run(coloured, "focal", gamma=0.5, steps=3).model.state_dict(), expected)


READER = """
import numpy as np, torch, evil_lib
from pathlib import Path
from safetensors import safe_open

@evil_lib.register("reader")
class Reader(evil_lib.Objective):
    source = evil_lib.option("scale.txt")

    def prepare(self, network):
        self.scale = float(%s)

    def loss(self, forward, step):
        return forward.losses.mean() + self.scale
"""


@pytest.mark.parametrize(
    ("reading", "named"),
    [
        ("Path('scale.txt').read_text()", True),
        ("np.loadtxt(self.source)", True),
        ("safe_open(self.source[:5] + '.st', 'np').get_tensor('a')", False),
    ],
)
def test_a_run_is_not_reused_after_a_file_that_it_reads_has_changed(
    coloured, tmp_path, monkeypatch, reading, named
):
    def loss_with(scale, **where):
        (tmp_path / "scale.txt").write_text(str(scale), encoding="utf-8")
        save_file({"a": np.array(scale)}, tmp_path / "scale.st")
        return tiny_run(coloured, "reader", steps=1, **where).history.loss.iloc[-1]

    monkeypatch.chdir(tmp_path)
    define(READER % reading)
    assert loss_with(30, cache=True) - loss_with(10, cache=True) == pytest.approx(20)
    assert loss_with(1, out="run") == loss_with(1, out="run")
    if named:
        with pytest.raises(InputError, match=r"scale\.txt has changed"):
            loss_with(2, out="run")


def test_seeds_that_share_a_device_do_not_resume_after_their_file_has_changed(
    coloured, tmp_path, monkeypatch
):
    def specs(scale):
        (tmp_path / "scale.txt").write_text(str(scale), encoding="utf-8")
        return [resolve(coloured, "reader", TINY | {"seed": seed, "checkpoint_every": 2}) for seed in (0, 1)]

    def stop(row):
        if row["step"] > 2:
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    define(READER % "Path('scale.txt').read_text()")
    for spec in specs(1):
        with pytest.raises(KeyboardInterrupt):
            evil_lib.train(coloured, "reader", out=spec.name, on_log=stop, **spec.options)
    train_together(coloured, specs(2), tmp_path)
    assert not list(tmp_path.glob("*/result.json"))
    train_together(coloured, specs(1), tmp_path)
    assert len(list(tmp_path.glob("*/result.json"))) == 2


@pytest.mark.parametrize(
    ("line", "vouched"),
    [
        ("x = np.sqrt(2) * torch.ones(()); self.load_state_dict({}); already = readout = 1", True),
        ("import my_helper", False),
        ("import sqlite3", False),
        ("open(self.name + '.txt')", False),
    ],
)
def test_only_code_that_reads_nothing_is_vouched_for(line, vouched):
    define(READER.replace("self.scale = float(%s)", line))
    config = {"method": "reader", "network": "small-cnn", "source": ""}
    assert (own_files(config) is None) == vouched


def test_a_part_may_use_everyday_names_for_its_own_state(coloured):
    @evil_lib.register("homely")
    class Homely(evil_lib.Objective):
        defaults = per_domain = 1.0

        def prepare(self, network):
            self.register_buffer("flags", torch.ones(()))

        def loss(self, forward, step):
            return self.defaults * self.flags * forward.losses.mean()

    assert same(tiny_run(coloured, "homely", steps=2).model, tiny_run(coloured, "erm", steps=2).model)
