"""What needs full MNIST or a fresh installation. Run by `make test-slow`."""

import os
import shutil
import site
import subprocess
import sys

import pytest
from helpers import ROOT, image_folder

import data_prep
import evil_lib
from data_prep.catalogue import find
from evil_lib.studies import papers
from evil_lib.studies.records import Records
from evil_lib.studies.settings import BACKGROUNDS, ROTATED

pytestmark = pytest.mark.slow


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def assert_reproduces(prefix, folder):
    run(*prefix, "reproduce", "--only", "01", "07", "--out", "out", cwd=folder)
    assert (folder / "out/figures/sfp_fig4_losses.pdf").is_file()


@pytest.mark.skipif(not os.environ.get("EVIL_DATA"), reason="needs MNIST under EVIL_DATA")
def test_default_erm_is_strong_and_the_shortcut_is_real():
    unbiased, biased = (
        evil_lib.train(
            data_prep.load("full-colored-mnist", paint="digit", bias=(ratio, ratio, 0)), "erm"
        ).result
        for ratio in (0, 0.99)
    )
    assert unbiased["test_accuracy"] >= 0.96
    assert biased["test_accuracy"] < 0.85 < 0.96 < biased["validation_accuracy"]


@pytest.mark.skipif(not os.environ.get("EVIL_DATA"), reason="needs MNIST under EVIL_DATA")
@pytest.mark.parametrize(("setting", "method"), [(ROTATED, "evil"), (BACKGROUNDS, "sfp")])
def test_a_shipped_record_is_repeated_from_its_own_config(setting, method):
    record = Records().of(papers.tuned(setting, method))[0]
    options = dict(record["config"])
    name = options.pop("dataset")
    data = data_prep.load(name, **{key: options.pop(key) for key in find(name).options.names()})
    assert data.fingerprint() == record["data"]["fingerprint"]
    again = evil_lib.train(data, **options).result
    assert again["test_accuracy"] == pytest.approx(record["test_accuracy"], abs=0.01)


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_reproduces(tmp_path, route):
    """The new environment borrows this one's dependencies, but not its editable install."""
    run(sys.executable, "-m", "venv", tmp_path / "env")
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    source = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    run(tmp_path / "env/bin/pip", "install", "--no-deps", source)
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()), encoding="utf-8")
    assert len(list(packages.glob("evil_lib/notebooks/*.ipynb"))) == len(list(ROOT.glob("notebooks/*.ipynb")))
    assert_reproduces([tmp_path / "env/bin/evil"], tmp_path)
    run(tmp_path / "env/bin/evil", "export", "html", cwd=tmp_path)
    assert len(list(tmp_path.glob("html/docs/*.html"))) == len(list(ROOT.glob("docs/*.md")))


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_the_conda_environment_reproduces(tmp_path):
    run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    run(
        "micromamba",
        "create",
        "--yes",
        "--prefix",
        tmp_path / "env",
        "-f",
        "environment.yml",
        cwd=tmp_path / "clone",
    )
    assert_reproduces(["micromamba", "run", "--prefix", tmp_path / "env", "evil"], tmp_path)


@pytest.mark.skipif(not os.environ.get("EVIL_DATA"), reason="needs MNIST under EVIL_DATA")
def test_erm_on_colored_mnist_scores_as_in_domainbed():
    protocol = {
        "network": "domainbed-cnn",
        "lr": 0.001,
        "schedule": "constant",
        "steps": 100,
        "log_every": 100,
    }
    scores = evil_lib.train(data_prep.load("colored-mnist"), "erm", **protocol).result["domain_accuracy"]
    assert scores == pytest.approx({"+90%": 0.9, "+80%": 0.8, "-90%": 0.1}, abs=0.015)


@pytest.mark.parametrize(
    ("method", "network"), [("evil", "clip-vit-b16"), ("evil", "resnet50"), ("sfp", "resnet50")]
)
def test_the_papers_large_networks_are_pruned(tmp_path, method, network):
    data = data_prep.load(image_folder(tmp_path), image_size=32)
    options = {
        "network": network,
        "pretrained": False,
        "steps": 3,
        "batch_size": 2,
        "log_every": 3,
        "lr": 1e-5,
    }
    result = evil_lib.train(data, method, cache=False, sparsity=0.5, **options).result
    assert result["density"] == pytest.approx(0.5, abs=0.005)
