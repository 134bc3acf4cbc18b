"""The one suite that every method passes, and that it catches what it claims to."""

import random

import pytest
import torch
from helpers import tiny_run

import evil_lib
from evil_lib import InputError
from evil_lib.methods import BUILT_IN, PARTS, method_name, parse_method

EVIL_TABLES = (
    "I-Mixup MLDG MMD DANN CDANN MTL SagNet ARM RSC Mixstyle ERM EVIL DRO EVIL-DRO IRM EVIL-IRM REx EVIL-REx "
    "CORAL EVIL-CORAL SWAD EVIL-SWAD MIRO EVIL-MIRO SAM EVIL-SAM MRM SparseIRM SagNet-SAM CORAL-SAM MRM-SAM "
    "SparseIRM-SAM EVIL-MMD EVIL-SagNet EVIL-Mixstyle EVIL-ARM"
)
SFP_TABLE = "ERM MRM SFP IRM MODIRM SFP+IRM REX MODREX SFP+REX DRO MODDRO SFP+DRO"


@pytest.mark.parametrize("method", BUILT_IN)
def test_every_method_conforms_alone_and_under_evil(method):
    table = evil_lib.check(method)
    assert table.shape[0] == 5
    assert table.all(axis=None)
    assert len(list(table)) == (1 if PARTS[method].kind == "sparsifier" else 2)


@pytest.mark.parametrize(
    "method",
    [
        "mrm+sagnet+sam+swad",
        "sparseirm+mldg+sam",
        "sparseirm+sagnet",
        "sfp+arm+swad",
        "sfp-released+mldg+sam",
        "evil-released+miro",
    ],
)
def test_the_hardest_combinations_conform(method):
    assert evil_lib.check(method).all(axis=None)


@pytest.mark.parametrize("name", [*EVIL_TABLES.split(), *SFP_TABLE.split(), "SFP+ IRM"])
def test_the_papers_rows_run_by_name(coloured, name):
    sparse = name.startswith(("EVIL", "MRM", "MOD", "Sparse", "SFP"))
    assert (PARTS[parse_method(name)[0]].kind == "sparsifier") == sparse
    if method_name(name).removeprefix("evil+") not in BUILT_IN:  # the suite above has trained the others
        run = tiny_run(coloured, name, steps=5, log_every=5)
        assert run.history.loss.notna().all()
        assert (run.result["density"] < 1) == sparse


def test_the_papers_names_mean_what_they_should():
    names = ["MODIRM", "I-Mixup", "SparseIRM-SAM", "irm+sparseirm", "sparseirm+erm", "swad+SAM+EVIL-released"]
    meant = ["mrm+irm", "mixup", "sparseirm+sam", "sparseirm", "sparseirm+erm", "evil-released+sam+swad"]
    assert list(map(method_name, names)) == meant


class Backwards(evil_lib.Objective):
    def loss(self, forward, step):
        return -forward.losses.mean()


class Unseeded(evil_lib.Objective):
    def loss(self, forward, step):
        return forward.losses.mean() + random.random() * forward.features.mean()


class Forgetful(evil_lib.Objective):
    weight = 0.0

    def loss(self, forward, step):
        return forward.losses.mean() + self.weight * forward.features.mean()

    def commit(self, forward):
        self.weight += 0.001


class Impure(evil_lib.Objective):
    def prepare(self, network):
        self.register_buffer("calls", torch.zeros(()))

    def loss(self, forward, step):
        self.calls = self.calls + 1
        return forward.losses.mean() * (1 + self.calls / 1000)


class Idle(evil_lib.Sparsifier):
    sparsity = evil_lib.option(0.5)

    def before_step(self, trainer):
        pass


@pytest.mark.usefixtures("registry")
@pytest.mark.parametrize(
    ("part", "rule"),
    [
        (Backwards, "learns"),
        (Unseeded, "repeats"),
        (Forgetful, "repeats"),
        (Impure, "has a loss"),
        (Idle, "keeps"),
    ],
)
def test_the_suite_catches(part, rule):
    evil_lib.register("mine")(part)
    with pytest.raises(InputError, match=f"\n  mine fails '{rule}"):
        evil_lib.check("mine")
