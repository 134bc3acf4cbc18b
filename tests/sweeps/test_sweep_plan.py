import re
from itertools import count

import pytest
import torch
from helpers import ROOT, image_folder
from sweep_helpers import faulty_plan, trace

from evil_lib.cli import main
from evil_lib.sweeps.command import list_specs
from evil_lib.sweeps.plan import read_plan
from evil_lib.sweeps.running import Loader

pytestmark = pytest.mark.usefixtures("registry")
USUAL = {"format": "1", "datasets": "[full-colored-mnist]", "methods": "[erm, evil]"}


def write_plan(folder, **keys):
    path = folder / "plan.yaml"
    path.write_text("".join(f"{key}: {value}\n" for key, value in (USUAL | keys).items() if value), "utf-8")
    return path


def test_the_grid(tmp_path, monkeypatch):
    image_folder(tmp_path / "pets", domains=("no", "015", "home"))
    monkeypatch.chdir(ROOT)
    path = write_plan(
        tmp_path,
        datasets="[{dataset: pets, test_domain: each, steps: 3}, {dataset: ./pets, test_domain: [no, 015]}]",
        methods="[ERM, EVIL-SAM, {method: rigl, sparsity: 0.5, steps: 7}, erm]",
        seeds="[3, 4]",
        options="{network: small-cnn, width: 2, image_size: 16, steps: 5, lr: 1e-3, sparsity: [0.2, 0.8]}",
    )
    configs = [spec.header["config"] for spec in list_specs(read_plan(path), Loader())]
    found = [(c["test_domain"], c["method"], c.get("sparsity"), c["steps"], c["seed"]) for c in configs]
    expected = {
        (domain, method, sparsity, 7 if method == "rigl" else steps, seed)
        for domain, steps in [("no", 3), ("015", 3), ("home", 3), ("no", 5), ("015", 5)]
        for method, sparsity in [("erm", None), ("evil+sam", 0.2), ("evil+sam", 0.8), ("rigl", 0.5)]
        for seed in (3, 4)
    }
    assert (set(found), len(found)) == (expected, len(expected))
    assert {config["lr"] for config in configs} == {0.001}


def test_options_that_take_lists_paths_and_nothing(tmp_path):
    plan = read_plan(
        write_plan(
            tmp_path,
            datasets="\n- dataset: full-colored-mnist\n  bias: 0.9,0.7,0\n- colored-object\n- rotated-mnist",
            options="{bias: [[0.8, 0.1], [0.6, 0.1]], coco: ../coco, log_every: [null, 2]}",
        )
    )
    coco = str(tmp_path.parent / "coco")
    assert [block.data_options for block in plan.blocks] == [
        {"bias": "0.9,0.7,0"},
        {"bias": ["0.8", "0.1"], "coco": coco},
        {"bias": ["0.6", "0.1"], "coco": coco},
        {},
    ]
    assert plan.blocks[0].variants[:2] == [("erm", {"log_every": None}), ("erm", {"log_every": "2"})]


def test_merge_keys_give_way_to_own_keys_and_to_earlier_merges(tmp_path):
    methods = """
  - &short {method: erm, steps: 5, lr: 0.1}
  - &wide {steps: 9, <<: *short, width: 4}
  - {<<: [*wide, *short], method: irm}"""
    wide = {"steps": "9", "lr": "0.1", "width": "4"}
    (block,) = read_plan(write_plan(tmp_path, methods=methods)).blocks
    assert block.variants == [("erm", {"steps": "5", "lr": "0.1"}), ("erm", wide), ("irm", wide)]


def test_a_plan_may_freeze_the_statistics_of_pretrained_weights(tmp_path):
    (block,) = read_plan(write_plan(tmp_path, options="{network: resnet18, freeze_bn: true}")).blocks
    assert block.variants[0] == ("erm", {"network": "resnet18", "freeze_bn": "true"})


def test_a_plan_is_utf_8(tmp_path):
    path = write_plan(tmp_path)
    path.write_bytes(path.read_bytes() + "slurm: {account: 東京}".encode())
    assert read_plan(path).slurm.account == "東京"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": None}, "begins with `format: 1`"),
        ({"format": "2"}, "format 2.*Upgrade"),
        ({"seed": "3"}, "Did you mean 'seeds'"),
        ({"seeds": "[1, 1]"}, "different seeds"),
        ({"trials": "0"}, "trials must be at least 1"),
        ({"methods": "erm"}, "methods must be a list"),
        ({"methods": "[evl]"}, "Did you mean 'evil'"),
        ({"methods": "[{evil: {sparsity: 0.5}}]"}, "`method: NAME`"),
        ({"methods": "[{method: erm, sparsity: 0.5}]"}, "sparsity is not an option of erm"),
        ({"methods": "[{method: erm, digits: sample}]"}, "Move it from erm to its dataset"),
        ({"datasets": "[rotated-mnst]"}, "Did you mean 'rotated-mnist'"),
        ({"datasets": "[data/pets]"}, "no folder or file .*data/pets"),
        ({"datasets": "[{dataset: rotated-mnist, test_domain: [0, 70]}]"}, "Unknown test_domain '70'"),
        ({"datasets": "[{dataset: rotated-mnist, paint: digit}]"}, "Unknown rotated-mnist option 'paint'"),
        ({"options": "{sparsty: 0.5}"}, "Did you mean 'sparsity'"),
        ({"options": "{sparsity: [0.5, 1.5]}"}, "sparsity must be"),
        ({"options": "{steps: no}"}, "steps must be a whole number, but got 'no'"),
        ({"options": "{steps: []}"}, "steps needs a value"),
        ({"options": "{steps: [[1, 2]]}"}, "inner brackets"),
        ({"options": "{bias: [0.8, 0.6, 0.0]}"}, "Write one value as `bias: a,b,c`"),
        ({"options": "{seed: 1}"}, "Set `seeds` at its top"),
        ({"options": "{device: 'cuda:1'}"}, "Unknown device"),
        ({"options": "{device: cuda}"}, "no device 'cuda'"),
        ({"options": "[steps]"}, "options must hold"),
        ({"options": "\n  lr: 1\n  lr: 2"}, "lr is given again on line 6"),
        ({"options": "{lr: [1}"}, "not valid YAML.*line 4"),
        ({"options": "&loop {lr: *loop}"}, "alias contains itself"),
        ({"code": "absent.py"}, "Cannot read the code"),
        ({"code": r'"C:\0.py"'}, "code must be text"),
        ({"code": "broken.py"}, "broken.py, line 2, raised ZeroDivisionError"),
        ({"slurm": "{partion: gpu}"}, "Did you mean 'partition'"),
        ({"slurm": "{minutes: '1:30'}"}, "minutes must be a whole number"),
        ({"slurm": r'{partition: "a\nb"}'}, "partition must be a name"),
        ({"slurm": "{gpu_type: a100}"}, "gpus is 0"),
        ({"slurm": "{memory_gb: 1e308}"}, "memory_gb must be"),
        ({"slurm": "{flags: -p gpu}"}, "as --name or --name=value, not as '-p'"),
        ({"slurm": r"""{flags: "--comment='a\nb'"}"""}, "as --name or --name=value"),
        ({"slurm": "{flags: --comment='a}"}, "No closing quotation"),
        ({"slurm": "{flags: --job=mine}"}, "sweep manages --job"),
        ({"options": "{<<: lr}"}, "<< merges lines"),
        ({"options": "{[lr]: 1}"}, "key on line 4 must be a name"),
    ],
)
def test_mistakes_are_named_before_any_data_is_loaded(tmp_path, capsys, monkeypatch, keys, message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.delattr(Loader, "load")
    (tmp_path / "broken.py").write_text("\n1 / 0\n", "utf-8")
    assert main(["sweep", str(write_plan(tmp_path, **keys)), "--out", str(tmp_path / "runs")]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "runs").exists()


def test_mistakes_in_the_command_and_those_that_need_the_data(tmp_path, capsys, monkeypatch):
    plan, out = str(faulty_plan(tmp_path, "none")), str(tmp_path / "runs")
    (tmp_path / "late").mkdir()
    late = write_plan(
        tmp_path / "late",
        datasets="[{dataset: ../pets, test_domain: [home, hom]}]",
        options="{network: small-cnn, image_size: 16}",
    )
    monkeypatch.setenv("PATH", str(tmp_path))
    for words, message in [
        (["absent.yaml", "--out", out], "absent.yaml: Cannot read"),
        ([plan, "--out", plan], "is a file"),
        ([plan, "--out", out, "--workers", "0"], "--workers must be at least 1"),
        ([plan, "--out", out, "--slurm"], "needs Slurm's sbatch"),
        ([str(late), "--out", out], "Did you mean 'home'"),
    ]:
        assert main(["sweep", *words]) == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_a_dry_run_times_each_kind_once_and_writes_nothing(tmp_path, capsys, monkeypatch):
    plan = faulty_plan(tmp_path, "[none, raise]", "seeds: 3\ntrials: 2\n")
    ticks = count()  # whatever is timed takes one second
    monkeypatch.setattr("time.perf_counter", lambda: next(ticks))
    assert main(["sweep", str(plan), "--out", str(tmp_path / "runs"), "--dry-run", "--workers", "2"]) == 0
    said = capsys.readouterr()
    assert "Runs: 12. Finished: 0. Failed, to be tried again: 0. To do: 12." in said.out
    # The bias_model, five steps, five rows of the history, and 45 images at the rate of the 6 for validation.
    assert re.search(r"fault=none +\| +6 \| 18.5 s +\| 111.0 s", said.out)
    assert "111.0 s of training, or 55.5 s with 2 at once" in said.out
    assert "could not be timed: 6" in said.out
    assert "RuntimeError: no luck" in said.err
    assert len(trace(tmp_path, "none")[0]) <= 5
    assert trace(tmp_path, "none", seed=1)[0] == []
    assert not (tmp_path / "runs").exists()


def test_the_documented_plans_are_valid(tmp_path):
    example = read_plan(ROOT / "examples" / "sweep.yaml")
    assert sum(len(block.variants) for block in example.blocks) * len(example.seeds) == 18
    page = (ROOT / "docs" / "sweeps.md").read_text(encoding="utf-8")
    (tmp_path / "plan.yaml").write_text("".join(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)), "utf-8")
    settings = read_plan(tmp_path / "plan.yaml").slurm.for_submitit()
    assert (settings["gres"], settings["mem"], settings["time"]) == ("gpu:a100:1", "16384M", 120)
