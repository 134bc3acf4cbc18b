"""The sweep plans of the papers' tables."""

from dataclasses import replace

import pytest
import yaml
from helpers import ROOT
from test_published import MINIATURE, draw_domains
from test_published_domainbed import DOMAINS
from test_published_imagenet import folder  # noqa: F401 - a miniature ImageNet under EVIL_DATA
from test_published_wilds import SCENES, fmow, iwildcam

import evil_lib
from evil_lib.cli import main
from evil_lib.lessons.profiles import find_profile
from evil_lib.methods.sparsity.evil import swap_steps
from evil_lib.runs.config import Config
from evil_lib.studies.papers import PUBLISHED
from evil_lib.sweeps.plan import read_plan

PLANS = ROOT / "plans"
ZERO_SHOT = PLANS / "evil_table6_zero_shot.yaml"  # it has no meaning from random weights
TABLES = {
    "evil_table1": ("EVIL Table 1", 7),
    "evil_table2": ("EVIL Table 2, 60%", 7),
    "evil_table3": ("EVIL Table 3", 1),
    "evil_table4": ("EVIL Table 4, OOD", 5),
    "evil_table5": ("EVIL Table 5", 5),
    "evil_table6": ("EVIL Table 6", 3),
    "sfp_table1": ("SFP Table 1", 3),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_plan_has_its_tables_rows_and_columns(name):
    (table, datasets), plan = TABLES[name], read_plan(PLANS / f"{name}.yaml")
    assert len({block.dataset for block in plan.blocks}) == datasets
    for block in plan.blocks:
        assert {method for method, _ in block.variants} >= {*PUBLISHED[table]["rows"]} - {
            "zero-shot",
            "unbiased",
        }


def test_the_paper_profile_has_the_settings_of_table_1(coloured):
    for block in read_plan(PLANS / "evil_table1.yaml").blocks:
        data = replace(coloured, name=block.dataset, kind="digits" if "mnist" in block.dataset else "photos")
        usual, planned = find_profile("paper").options_for(data), dict(block.variants)["evil"]
        assert (usual["network"], usual["schedule"]) == (planned["network"], planned["schedule"])
        assert (usual["lr"], usual["steps"]) == (float(planned["lr"]), int(planned["steps"]))


@pytest.mark.parametrize("table", [1, 2, 3, 5, 6])
def test_evil_has_the_papers_warm_up_and_period_in_a_run_of_any_length(table):
    for block in read_plan(PLANS / f"evil_table{table}.yaml").blocks:
        configs = [Config.resolve(*variant) for variant in block.variants if "evil" in variant[0]]
        found = {
            (
                int(each.parts["evil"].warmup * each.run.steps),
                *swap_steps(each.parts["evil"], each.run.steps)[:2],
            )
            for each in configs
        }
        assert found == {(1000, 1200, 1500)}


def test_the_zero_shot_plan_has_the_data_of_table_6():
    zero_shot, tuned = (read_plan(path).blocks for path in (ZERO_SHOT, PLANS / "evil_table6.yaml"))
    assert [block.dataset for block in zero_shot] == [block.dataset for block in tuned]
    assert all("{}" in dict(block.variants)["erm"]["zero_shot"] for block in zero_shot)


def miniature(name, root):
    if name in DOMAINS:
        return {"root": str(draw_domains(root / name, DOMAINS[name])), "test_domain": DOMAINS[name][0]}
    if name in ("iwildcam", "fmow"):
        place = fmow(root / name, SCENES * 4) if name == "fmow" else iwildcam(root / name)
        return {"root": str(place), "train_domains": 2}
    if name == "imagenet":
        return {"train_domains": 2}
    if "object" in name:
        few = {"train_per_class": 4, "validation_per_class": 1, "test_per_class": 1}
        return {"objects": "stand-in", "classes": "dog,horse,bird", **few}
    held_out = {"colored-mnist": "-90%", "rotated-mnist": "75"}
    return {"digits": "sample"} | ({"test_domain": held_out[name]} if name in held_out else {})


@pytest.mark.slow
@MINIATURE
@pytest.mark.parametrize("path", sorted(set(PLANS.glob("*.yaml")) - {ZERO_SHOT}), ids=lambda path: path.stem)
def test_a_plan_passes_a_dry_run_and_trains_on_miniatures(path, folder, capsys):  # noqa: F811
    """With its own networks, from random weights. The first dataset has every method, and the others two."""
    plan, small = (
        yaml.safe_load(path.read_text("utf-8")),
        {"steps": 5, "batch_size": 2, "width": 2, "log_every": 5},
    )
    entries = [each if isinstance(each, dict) else {"dataset": each} for each in plan["datasets"]]
    entries = [each | small | miniature(each["dataset"], folder) for each in entries]
    plan |= {"seeds": 1, "options": plan["options"] | {"pretrained": False}}
    plan["options"] |= dict.fromkeys(plan["options"].keys() & {"image_size"}, 32)
    pair = [method for method in plan["methods"] if method in ("evil", "sfp-released", "sam", "evil+sam")][
        :1
    ] or ["erm"]
    for part, (datasets, methods) in enumerate([(entries[:1], plan["methods"]), (entries[1:], pair)]):
        options = dict(plan["options"])
        if not any("root" in each or each["dataset"] == "imagenet" for each in datasets):
            options.pop("image_size", None)
        (folder / "plan.yaml").write_text(
            yaml.safe_dump(plan | {"datasets": datasets, "methods": methods, "options": options}), "utf-8"
        )
        command = ["sweep", str(folder / "plan.yaml"), "--out", str(out := folder / f"runs{part}")]
        assert main([*command, "--dry-run"]) == 0
        assert "Estimate: " in capsys.readouterr().out
        assert main(command) == 0
        trained = [evil_lib.load_run(each.parent).config for each in out.glob("*/result.json")]
        assert {each["method"] for each in trained} == set(methods)
        assert {each["dataset"] for each in trained} == {each["dataset"] for each in datasets}
