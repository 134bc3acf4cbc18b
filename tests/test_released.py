"""What programs and stored runs of earlier releases rely on, beyond the public names."""

import json
import pkgutil
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT
from PIL import Image

import data_prep
import evil_lib
from evil_lib.cli import main
from evil_lib.runs.fingerprint import _pieces
from evil_lib.runs.migration import as_begun

# What the lessons of the last release give to `show_source`.
SHOWN = """
analysis.loss_tracking.score_threshold analysis.variance.disagreement methods.objectives.coral.CORAL
methods.objectives.coral.coral_distance methods.sam.ascended methods.sampling.bias_model.generalised
methods.sampling.bias_model.small_bias_model methods.sampling.rebalance.Rebalance.reweigh
methods.sampling.rebalance.contrast methods.sampling.rebalance.trust methods.sparsity.evil.swap_share
methods.sparsity.first_mask.sensitivity theory.proposition.exact_error theory.proposition.proof_probabilities
"""
SHOWN_DATA = ["data_prep.bias.choose_attributes", "data_prep.objects.build.paste"]


@pytest.mark.parametrize("name", [*(f"evil_lib.{name}" for name in SHOWN.split()), *SHOWN_DATA])
def test_a_released_dotted_name_leads_to_its_code(name):
    assert pkgutil.resolve_name(name).__name__ == name.rpartition(".")[2]


@pytest.mark.parametrize(
    ("definition", "module"),
    [
        (evil_lib.Objective, "evil_lib.parts"),
        (evil_lib.InputError, "data_prep.errors"),
        (data_prep.choose_attributes, "data_prep.bias"),
        (evil_lib.penalties.irm, "evil_lib.penalties"),
        (evil_lib.sparsity.first_masks, "evil_lib.sparsity.first_mask"),
    ],
)
def test_a_stored_run_of_ones_own_part_does_not_look_edited(definition, module):
    assert _pieces(definition)[:2] == [module, definition.__name__]


def test_nor_does_one_that_calls_an_analysis():
    assert _pieces(evil_lib.analysis.loss_split) == ["evil_lib.analysis.loss_tracking", "loss_split", None]


# Runs on a user's own images, stored before `preparation` existed. Never regenerate them.
OWN = ROOT / "tests/stored/own-images"
ANSWERS = json.loads((OWN / "answers.json").read_bytes())
FILES = sorted((OWN / "scans").glob("*g"))
FRAMES = (np.arange(20 * 16 * 16).reshape(20, 16, 16) ** 2 % 9973).astype("uint16")
OPTIONS = {
    "network": "small-cnn",
    "steps": 40,
    "width": 3,
    "batch_size": 4,
    "lr": 0.01,
    "checkpoint_every": 36,
    "device": "cpu",
}
CALLS = {
    "table": lambda: data_prep.load(OWN / "scans/scans.csv", image_size=16),
    "pillow": lambda: data_prep.from_dataset(
        [(Image.open(file), n % 2) for n, file in enumerate(FILES)], image_size=16
    ),
    "arrays": lambda: data_prep.from_arrays(FRAMES, [0, 1] * 10),
}


def assert_as_finished(folder, name):
    resumed, whole = (evil_lib.load_run(each) for each in (folder, OWN / name / "finished"))
    assert resumed.result["provenance"]["resumed_from"]
    assert resumed.result["data"]["fingerprint"] == whole.result["data"]["fingerprint"]
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=1e-4, rtol=1e-3)
    assert resumed.predict(FILES).iloc[:, -1].tolist() == pytest.approx(ANSWERS[name]["files"], abs=1e-3)


@pytest.mark.parametrize("name", CALLS)
def test_an_older_run_predicts_as_it_did(name):
    run = evil_lib.load_run(OWN / name / "finished")
    for form, given in {"files": FILES, "arrays": FRAMES, "pillow": list(map(Image.open, FILES))}.items():
        if form in ANSWERS[name]:
            assert run.predict(given).iloc[:, -1].tolist() == pytest.approx(ANSWERS[name][form], abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*ther code")
@pytest.mark.parametrize("name", CALLS)
def test_the_same_call_resumes_an_older_run_and_then_finds_it_finished(name, tmp_path):
    out, data = shutil.copytree(OWN / name / "unfinished", tmp_path / "run"), CALLS[name]()
    for _ in range(2):
        with pytest.warns(UserWarning, match="preparation=1"):
            run = evil_lib.train(data, "erm", out=out, **OPTIONS)
        assert_as_finished(out, name)
    assert data.as_in(run.result).fingerprint() == run.result["data"]["fingerprint"] != data.fingerprint()


@pytest.mark.filterwarnings("ignore:.*(ther code|preparation=1)")
@pytest.mark.parametrize("way", ["train", "compare", "sweep"])
def test_the_same_command_goes_on_in_an_older_folder(way, tmp_path):
    table, options = OWN / "scans/scans.csv", OPTIONS | {"image_size": 16}
    folder = shutil.copytree(OWN / "table/unfinished", tmp_path / "out" / ANSWERS["table"]["folder"])
    if way == "train":
        settings = [f"--set={name}={value}" for name, value in options.items()]
        assert (
            main(["train", "--dataset", str(table), "--method", "erm", "--out", str(folder), *settings]) == 0
        )
    elif way == "compare":
        rows = evil_lib.compare(table, ["erm"], seeds=2, out=folder.parent, **options)
        assert [json.loads(config)["preparation"] for config in rows.config] == [1, 1]
    else:
        plan = {"format": 1, "datasets": [str(table)], "methods": ["erm"], "options": options}
        (tmp_path / "plan.yaml").write_text(json.dumps(plan), encoding="utf-8")
        assert (
            main(["sweep", str(tmp_path / "plan.yaml"), "--out", str(folder.parent), "--workers", "1"]) == 0
        )
    assert_as_finished(folder, "table")
    # The seed that began with older code is not averaged with the new one.
    assert len(evil_lib.compare(folder.parent)) == (2 if way == "compare" else 1)


def test_other_data_or_a_new_run_beside_older_ones_has_todays_preparation(tmp_path):
    shutil.copytree(OWN / "arrays/finished", tmp_path / "old")
    other = data_prep.from_arrays(FRAMES[::-1], ["a", "b"] * 10)
    assert as_begun(other, tmp_path) is other
    assert as_begun(data := CALLS["arrays"](), tmp_path, alone=True) is data
