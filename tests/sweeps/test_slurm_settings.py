"""What the real submitit hands to Slurm's commands, which short scripts stand in for."""

import os
import sys

import pytest
import timm
from helpers import ROOT
from sweep_helpers import faulty_plan

from evil_lib.cli import main
from evil_lib.sweeps import command
from evil_lib.sweeps.plan import read_plan

STAND_INS = {
    "sbatch": 'cp "$1" script; env > environment; echo "Submitted batch job 7 on cluster $SLURM_CLUSTERS"',
    "squeue": r'echo "CLUSTER: $SLURM_CLUSTERS"; printf "\377\n"; [ ! -e script ] || echo "7 NODE_FAIL"',
    "srun": "",
    "scancel": "",
}
SETTINGS = """\
slurm:
  gpus: 1
  gpu_type: a100
  retries: 0
  flags: --exclusive --mail-type=END,FAIL --comment="table 1" --time-min=10
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_the_gpu_type_the_flags_and_the_cluster_reach_sbatch(tmp_path, monkeypatch, capsys, registry):
    for name, script in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        (tmp_path / name).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_CLUSTERS", "north")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")  # of a job in which the sweep itself runs
    assert main(["sweep", str(faulty_plan(tmp_path, "none", SETTINGS)), "--out", "runs", "--slurm"]) == 1
    assert "Its last Slurm job, 7, ended as NODE_FAIL" in capsys.readouterr().out
    flags = ["gres=gpu:a100:1", "exclusive", "mail-type=END,FAIL", "comment='table 1'", "time-min=10"]
    script = (tmp_path / "script").read_text(encoding="utf-8").splitlines()
    assert {f"#SBATCH --{flag}" for flag in [*flags, "requeue", "time=60"]} <= set(script)
    variables = (tmp_path / "environment").read_bytes().splitlines()
    assert [line for line in variables if line.startswith(b"SLURM_")] == [b"SLURM_CLUSTERS=north"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("plans/*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_plan_asks_for_its_resources(path):
    asked = read_plan(path).slurm
    assert (asked.gpus, asked.cpus >= 4, asked.memory_gb >= 16) == (1, True, True)


def test_pretrained_weights_are_fetched_before_any_job_is_submitted(tmp_path, monkeypatch):
    events, weights = [], timm.create_model("test_resnet").state_dict()

    def download(*_, **__):
        events.append("download")
        return dict(weights)

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", download)
    monkeypatch.setattr(command, "check_slurm", lambda _: None)
    monkeypatch.setattr(command, "run_on_slurm", lambda *_: events.append("submit"))
    (tmp_path / "plan.yaml").write_text(
        "format: 1\ndatasets: [{dataset: rotated-mnist, digits: sample}]\nmethods: [erm, evil]\nseeds: 2\n"
        "options: {network: test_resnet.r160_in1k, pretrained: true}\n",
        encoding="utf-8",
    )
    command.sweep(tmp_path / "plan.yaml", tmp_path / "runs", None, slurm=True, dry_run=False)
    assert events == ["download", "submit"]
