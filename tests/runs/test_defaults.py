"""Defaults that depend on the network and on the data."""

from dataclasses import replace

import pytest
import torch
from helpers import TINY, same
from safetensors.torch import save_file

import evil_lib
from evil_lib import InputError
from evil_lib.methods.sparsity.evil import swap_steps
from evil_lib.networks.pretrained import A1_FIRST_NORM
from evil_lib.runs.config import Config, configure
from evil_lib.runs.migration import formerly
from evil_lib.runs.spec import resolve
from evil_lib.runs.train import train_in
from evil_lib.studies import larger, papers
from evil_lib.studies.design import Arm
from evil_lib.studies.records import Records
from evil_lib.studies.running import resolved
from evil_lib.studies.settings import MNIST_BENCHMARKS, OBJECTS, ROTATED, SFP_BENCHMARKS
from evil_lib.sweeps.running import Loader, as_known_under, attempt


def default_rate(**options):
    return configure("photos", "evil", options)[0].run.lr


@pytest.mark.parametrize(
    ("network", "lr"),
    [("resnet18", 1e-3), ("ResNet18.a1_in1k", 1e-3), ("resnet18.tv_in1k", 1e-4), ("resnet50.a1_in1k", 1e-4)],
)
def test_the_weights_decide_the_learning_rate_and_not_their_name(network, lr):
    assert default_rate(network=network) == lr


def test_also_when_they_come_from_a_file(tmp_path):
    first, path = torch.randn(64, 3, 7, 7), tmp_path / "weights.safetensors"
    for norm, lr in ((A1_FIRST_NORM, 1e-3), (12.58, 1e-4)):
        save_file({"conv1.weight": first * norm / first.norm()}, path)
        assert default_rate(network="resnet18", weights=str(path)) == lr


def test_a_loop_of_links_is_no_file_of_weights(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    with pytest.raises(InputError, match="Cannot read the weights"):
        default_rate(weights=str(tmp_path / "loop"))


@pytest.mark.parametrize(
    ("method", "options", "swaps"),
    [
        ("evil", {}, [150]),
        ("evil-random-recall+sam", {"steps": 1000}, [300, 600, 900]),
        ("evil", {"steps": 5000}, list(range(1200, 5000, 300))),
        ("evil", {"swap_every": 0.25}, [75, 150, 225]),
        ("evil", {"swap_period": 100}, [100, 200]),
        ("evil", {"pretrained": False}, list(range(72, 300, 18))),
    ],
)
def test_a_pretrained_network_swaps_rarely_unless_told_otherwise(method, options, swaps):
    config = configure("photos", method, options)[0]
    assert list(swap_steps(next(iter(config.parts.values())), config.run.steps)) == swaps


def like(setting, data):
    """`data`, passed off as that setting's."""
    name = setting.dataset
    return replace(
        data, name=name, kind={"pacs": "photos"}.get(name, "objects" if "object" in name else "digits")
    )


@pytest.mark.parametrize("setting", [*MNIST_BENCHMARKS, *SFP_BENCHMARKS], ids=lambda each: each.name)
def test_no_baselines_default_is_far_behind_its_best_trial(coloured, setting):
    records, behind = Records(), {}
    # SparseIRM's trials had IRM's former weight. On 88 objects, MRM's and DRO's show only noise.
    left_out = {"erm", "evil", "sparseirm", *(["mrm", "dro"] if setting in OBJECTS else [])}
    for part in (part for part in papers.GRID if part not in left_out and not part.startswith("sfp")):
        name, values = papers.GRID[part]
        search = papers.search(setting, part)
        if setting in OBJECTS:  # most of their groups have one image
            search = replace(search, measure="validation_accuracy")
        if None not in (scores := records.scores(search)):
            default = getattr(resolve(like(setting, coloured), part, {}).config.parts[part], name)
            behind[part] = (
                max(scores) - min(zip(values, scores, strict=True), key=lambda x: abs(x[0] - default))[1]
            )
    assert behind.keys() >= {"irm", "rex"}
    assert max(behind.values()) < 0.05, behind


ON_PACS = Arm(larger.ANALYSED, "sparseirm", [{"lr": 1e-4}, larger.PROBES], [0])


@pytest.mark.parametrize("arm", [papers.search(ROTATED, "sparseirm").arms[1], ON_PACS])
def test_a_study_keeps_the_defaults_of_its_records(coloured, monkeypatch, arm):
    monkeypatch.setattr(Loader, "load", lambda *_: like(arm.setting, coloured))
    records = Records()
    planned, stored = records.planned(arm)[0], records.of(arm)[0]["config"]
    assert stored["irm_weight"] == 100
    assert resolved(planned, Loader()).config == Config.of(stored)


def test_many_domains_share_a_batch(coloured):
    def sizes(count, **options):
        train = replace(coloured.train, domains=torch.arange(len(coloured.train)) % count)
        data = replace(coloured, train=train, domains=tuple(map(str, range(count))))
        config = resolve(data, "magnitude-mask" if count > 100 else "evil", options).header["config"]
        return config["batch_size"], config.get("score_samples")

    assert [sizes(8), sizes(64), sizes(400)] == [(64, 64), (8, 8), (2, None)]
    assert sizes(64, batch_size=64) == (64, 8)


def stop(row):
    raise KeyboardInterrupt


def test_a_run_resumes_with_the_defaults_that_it_began_with(coloured, tmp_path):
    options = TINY | {"checkpoint_every": 5, "log_every": 6}
    with pytest.raises(KeyboardInterrupt):
        train_in(tmp_path, formerly(resolve(coloured, "irm", options)), coloured, False, stop)
    assert any(tmp_path.glob("checkpoint*"))
    chosen = evil_lib.train(coloured, "irm", out=tmp_path / "chosen", irm_weight=100, **options)
    for _ in ("resumed", "reopened"):
        run = evil_lib.train(coloured, "irm", out=tmp_path, **options)
        assert run.config["irm_weight"] == 100 and same(run.model, chosen.model)
    with pytest.raises(InputError, match="irm_weight is 100"):  # there it was set, and was no default
        evil_lib.train(coloured, "irm", out=tmp_path / "chosen", **options)


def test_a_sweep_goes_on_with_the_defaults_that_it_began_with(coloured, tmp_path, monkeypatch):
    monkeypatch.setattr(Loader, "load", lambda *_: coloured)
    specs = [resolve(coloured, "irm", TINY | {"steps": 2, "seed": seed}) for seed in range(2)]
    assert as_known_under(tmp_path, specs) == specs
    train_in(tmp_path / (old := formerly(specs[0])).name, old, coloured, False)
    first, second = as_known_under(tmp_path, specs)
    assert first.name == old.name and attempt(second, tmp_path, None) is None
    assert evil_lib.load_run(tmp_path / second.name).config["irm_weight"] == 100
