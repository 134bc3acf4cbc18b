from itertools import permutations

import numpy as np
import pytest
from helpers import tiny_run

import data_prep
from data_prep.support.options import Count, Share, Weight, convert
from evil_lib import InputError
from evil_lib.methods import method_name, parse_method
from evil_lib.runs.config import Config


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        ("1e3", Count, 1000),
        (1000.0, Count, 1000),
        (np.int64(3), Count, 3),
        ("1e-3", Weight, 0.001),
        (1, Weight, 1.0),
        ("[0.8, 0.6,0]", tuple[Share, ...], (0.8, 0.6, 0.0)),
        (np.array([1, 0]), tuple[Share, ...], (1.0, 0.0)),
        (None, Count | None, None),
    ],
)
def test_text_and_numbers_become_one_type(value, annotation, expected):
    converted = convert("x", value, annotation)
    assert converted == expected
    assert type(converted) is type(expected)


@pytest.mark.parametrize("value", [True, "three", "", 2.5, "nan", float("inf"), None, [1], 0, -1, 10**400])
def test_what_is_no_count_is_refused(value):
    with pytest.raises(InputError, match="steps must be"):
        convert("steps", value, Count)


def test_order_case_and_the_papers_spellings_do_not_matter():
    for joint in ("+", "-", " + "):
        for parts in permutations(["EVIL", "irm", "Sam"]):
            assert method_name(joint.join(parts)) == "evil+irm+sam"
    assert method_name("SFP+REX") == method_name("sfp+V-REx") == "sfp+rex"
    assert method_name("erm+evil") == "evil"
    assert parse_method("evil-random-recall-sam") == ("evil-random-recall", "erm", "sam")


def test_defaults_are_spelt_out_in_the_config():
    assert Config.resolve("evil", {}).flat() == Config.resolve("EVIL+erm", {"sparsity": "0.6"}).flat()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("evl", {}, "Did you mean 'evil'"),
        ("evil+", {}, "Unknown method ''"),
        ("evil+sfp", {}, "one sparsifier"),
        ("irm+rex", {}, "one objective"),
        ("evil", {"sparsty": 0.5}, "Did you mean 'sparsity'"),
        ("erm", {"sparsity": 0.5}, "not an option of erm. It belongs to: evil"),
        ("evil", {"sparsity": 1}, "sparsity must be at least 0 and below 1"),
        ("sfp", {"sparsity": -0.1}, "sparsity must be at least 0 and below 1"),
        ("evil", {"sparsity": 0.99999}, "would prune all"),
        ("evil", {"swap_every": 300}, "swap_every must be a share of the run"),
        ("irm", {"batch_size": 1}, "batch_size of at least 2"),
        ("evil+irm", {"score_samples": 1}, "score_samples must be at least 2"),
        ("erm", {"device": "cuda:99"}, "no device 'cuda:99'"),
        ("erm", {"network": "domainbed-cnn", "width": 3}, "even width"),
        ("erm", {"probes": "loses"}, "Did you mean 'losses'"),
        ("erm", {"probes": "gradient-variance", "bias": (1, 0)}, "data_prep.load"),
    ],
)
def test_mistakes_are_named(coloured, method, options, message):
    with pytest.raises(InputError, match=message):
        tiny_run(coloured, method, **options)


@pytest.mark.parametrize("method", ["evil", "evil-shuffled-domains", "irm", "rex", "dro"])
def test_methods_that_compare_domains_refuse_a_single_one(method):
    single = data_prep.load("full-colored-mnist", digits="sample", bias=(0.9, 0))
    with pytest.raises(InputError, match="at least 2 training domains, but the data has 1"):
        tiny_run(single, method)
