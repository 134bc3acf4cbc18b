"""What `make` asks pip for, and that our requirements leave Colab's alone."""

import os
import shutil
import subprocess
import tomllib

import pytest
from helpers import ROOT
from packaging.requirements import Requirement

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
REQUIRED = {each.name: each for each in map(Requirement, PROJECT["dependencies"])}
# From googlecolab/backend-info, August 2026.
COLAB = """ipykernel==6.17.1 ipywidgets==7.7.1 torch==2.11.0 torchvision==0.26.0 numpy==2.1.3 pandas==2.2.3
matplotlib==3.10.0 pillow==11.3.0 psutil==5.9.5 filelock==3.32.3 sphinx==8.2.3 pytest==8.4.2"""


@pytest.mark.parametrize("pin", COLAB.split())
def test_colabs_version_is_enough(pin):
    name, version = pin.split("==")
    assert version in REQUIRED[name].specifier


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_installs_the_chosen_build_once_and_keeps_it(tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("python", "evil"):
        (tmp_path / "bin" / name).symlink_to(shutil.which("echo"))

    def installs(*settings):
        command = ["make", "--silent", "html", f"VENV={tmp_path}", "TORCH_INDEX=mirror", *settings]
        lines = subprocess.check_output(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, encoding="utf-8")
        return [line.split("--")[-1] for line in lines.splitlines() if "pip install" in line]

    wheels, rest = f"{REQUIRED['torch']} {REQUIRED['torchvision']}", "editable .[dev]"
    assert installs("TORCH=cpu") == [f"index-url mirror/cpu {wheels}", rest]
    assert installs("TORCH=cpu") == installs() == []
    assert installs("TORCH=cu126") == [f"index-url mirror/cu126 {wheels}", rest]
    assert installs("TORCH=cpu") == [f"index-url mirror/cpu {wheels}", rest]
