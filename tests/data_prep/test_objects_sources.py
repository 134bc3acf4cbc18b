"""The stand-ins, and the real sample where there is one."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import tiny_run

import data_prep
from data_prep import InputError
from data_prep.objects import stand_ins
from data_prep.objects.coco import draw_mask, usable_polygons


@pytest.fixture
def few_stand_ins(monkeypatch):
    monkeypatch.setattr(stand_ins, "PHOTOS_PER_CLASS", 20)
    monkeypatch.setattr(stand_ins, "PICTURES_PER_SCENE", 5)


def test_stand_ins_say_what_they_are_and_are_drawn_the_same_each_time(few_stand_ins, monkeypatch, tmp_path):
    data = data_prep.load("scene-object", objects="stand-in", image_size=16)
    assert data.source == "stand-in objects and stand-in scenes"
    assert data.train.labels.bincount().tolist() == [16] * 10
    assert len(data.train.images.flatten(1).unique(dim=0)) == len(data.train)
    monkeypatch.setenv("EVIL_CACHE", str(tmp_path))
    assert data_prep.load("scene-object", **data.options).fingerprint() == data.fingerprint()


def test_stand_ins_can_be_told_apart_without_the_shortcut(few_stand_ins):
    data = data_prep.load("colored-object", objects="stand-in", image_size=24, crop=True, bias=(0, 0))
    assert tiny_run(data, "erm", steps=60, width=8, batch_size=32).result["test_accuracy"] > 0.35


@pytest.mark.parametrize(("name", "lacking"), [("colored-object", "COCO"), ("scene-object", "Places365")])
def test_stand_ins_are_never_used_unasked(name, lacking, monkeypatch):
    monkeypatch.delenv("EVIL_DATA", raising=False)
    monkeypatch.setattr("data_prep.download.PAUSES", ())
    with pytest.raises(InputError, match=rf"(?s){lacking}.*objects=stand-in"):
        data_prep.load(name)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")
def test_real_masks_have_their_stated_areas():
    path = Path(os.environ.get("EVIL_DATA", "unset"), "coco/annotations/instances_val2017.json")
    if not path.is_file():
        pytest.skip("needs COCO's annotations under EVIL_DATA")
    content, ratios = json.loads(path.read_text(encoding="utf-8")), []
    sizes = {photo["id"]: (photo["height"], photo["width"]) for photo in content["images"]}
    for entry in content["annotations"][-3000:]:
        size = sizes[entry["image_id"]]
        if entry["area"] < 1024 or not (outline := usable_polygons(entry["segmentation"], *size)):
            continue
        mask = draw_mask(outline, *size)
        ratios.append(mask.sum() / entry["area"])
    assert np.median(ratios) == pytest.approx(1, abs=0.02)
