"""The two object benchmarks, built from a miniature COCO and a miniature Places365."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import data_prep
from data_prep import InputError
from data_prep.objects import coco, construction_steps
from data_prep.objects.options import COLOURS, ObjectOptions, SceneOptions
from evil_lib.cli import main

CLASSES = ("dog", "horse", "bird")
SCENES = ("beach", "desert/sand", "forest/broadleaf")
SMALL = {"classes": CLASSES, "image_size": 16, "min_area": 50}
PHOTOS = 36


def noise(path, seed, channel=None):
    pixels = np.random.default_rng(seed).integers(0, 60, (24, 32, 3), np.uint8)
    if channel is not None:
        pixels[..., channel] += 190
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_coco(root):
    """Each photo holds two classes, one of them twice. Photo 0 also has what must be skipped."""
    entries = []

    def add(photo, label, left, top, width, height, **more):
        outline = [left, top, left + width, top, left + width, top + height, left, top + height]
        entry = {"id": len(entries), "image_id": photo, "category_id": 20 - label, "iscrowd": 0}
        entries.append(entry | {"segmentation": [outline], "area": width * height} | more)

    for photo in range(PHOTOS):
        noise(root / "train2017" / f"{photo:012}.jpg", photo)
        add(photo, photo % 3, 2, 14, 8, 8)
        add(photo, photo % 3, 2, 2, 12, 10)
        add(photo, (photo + 1) % 3, 18, 4, 10, 12)
    add(0, 0, 0, 0, 32, 24, iscrowd=1, segmentation={"size": [24, 32], "counts": [0, 768]})
    add(0, 0, 0, 0, 30, 20, segmentation=[[0, 0, 30, 20]])
    add(0, 0, 0, 0, 2, 2)
    add(0, 3, 0, 0, 30, 20)
    images = [{"id": n, "file_name": f"{n:012}.jpg", "height": 24, "width": 32} for n in range(PHOTOS)]
    categories = [{"id": 20 - label, "name": name} for label, name in enumerate((*CLASSES, "person"))]
    (root / "annotations").mkdir()
    for name, photos, objects in zip(coco.ANNOTATION_FILES, (images, []), (entries, []), strict=True):
        (root / name).write_text(
            json.dumps({"images": photos, "annotations": objects, "categories": categories}), encoding="utf-8"
        )


def write_places(root, folder_of=lambda scene: f"data_256/{scene[0]}/{scene}"):
    """The pictures of scene k are bright in channel k."""
    for channel, scene in enumerate(SCENES):
        for number in range(6):
            noise(root / folder_of(scene) / f"{number:08}.jpg", [channel, number], channel)
        (root / folder_of(scene) / "._00000000.jpg").write_text("a Mac's note", encoding="utf-8")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    write_coco(tmp_path / "data" / "coco")
    write_places(tmp_path / "data" / "places365")
    monkeypatch.setenv("EVIL_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("EVIL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "data"


def coloured(**options):
    return data_prep.load("colored-object", **SMALL | options)


def scenic(**options):
    return data_prep.load("scene-object", **SMALL | {"scenes": SCENES} | options)


def used(data, split, key):
    return [re.search(rf"{key}=(\S+)", data.origins[source])[1] for source in split.sources]


def assert_nothing_is_shared(data):
    for key in ("image", "annotation", "scene"):
        sets = [set(used(data, split, key)) for split in data.splits.values()]
        assert all(sets) and len(set.union(*sets)) == sum(map(len, sets))


@pytest.mark.parametrize("data_seed", range(3))
@pytest.mark.parametrize(("crop", "each"), [(False, 24), (True, 36)])
def test_every_object_serves_once_and_no_photo_or_scene_is_in_two_splits(data_seed, crop, each):
    data = scenic(data_seed=data_seed, crop=crop)
    assert_nothing_is_shared(data)
    counts = torch.stack([split.labels.bincount(minlength=3) for split in data.splits.values()])
    assert counts.sum(0).tolist() == [each] * 3
    assert counts.min() >= 1 and counts[0].min() > 0.6 * each


def test_the_counts_are_an_upper_limit():
    data = scenic(crop=True, train_per_class=5, validation_per_class=2, test_per_class=3)
    assert [split.labels.bincount().tolist() for split in data.splits.values()] == [[5] * 3, [2] * 3, [3] * 3]
    assert_nothing_is_shared(data)


def test_attributes_say_what_is_behind_the_object_and_labels_what_it_is(root):
    colours, scenes = coloured(), scenic()
    assert (colours.kind, colours.has_shortcut, colours.classes) == ("objects", True, CLASSES)
    assert (colours.options["bias"], scenes.options["bias"]) == ((0.8, 0.6, 0.0), (0.9, 0.7, 0.0))
    assert COLOURS[2].tolist() == [191, 0, 0]
    entries = json.loads((root / "coco" / coco.ANNOTATION_FILES[0]).read_text(encoding="utf-8"))[
        "annotations"
    ]
    for split in colours.splits.values():
        assert torch.equal(split.images[:, :, -1, -1], COLOURS[split.attributes])
        for number, label, image in zip(
            used(colours, split, "annotation"), split.labels, split.images, strict=True
        ):
            entry = entries[int(number)]
            left, top = entry["segmentation"][0][:2]
            assert (entry["category_id"], entry["area"]) == (20 - label, 120)
            assert image[:, (top + 5) * 16 // 24, (left + 5) // 2].max() < 60
    for split in scenes.splits.values():
        assert torch.equal(split.images[:, :, -1, -1].argmax(1), split.attributes)


def test_each_domain_takes_its_own_ratio():
    shares = coloured(crop=True, bias=(1, 0, 1)).summary().bias_aligned.tolist()
    assert shares[0] == shares[2] == shares[4] == 1
    assert 0.1 < shares[1] < 0.55


def test_what_is_left_out_is_counted():
    assert coloured().findings.record()["skipped"] == {
        "a crowd": 1,
        "a degenerate polygon or mask": 1,
        "smaller than min_area": 1,
        "not the largest of its class in its photo": PHOTOS,
    }


def test_copies_of_a_photo_or_a_scene_picture_are_left_out(root):
    for folder, first, second in (
        (root / "coco/train2017", f"{1:012}.jpg", f"{2:012}.jpg"),
        (root / "places365/data_256/b/beach", "00000001.jpg", "00000002.jpg"),
    ):
        shutil.copy(folder / first, folder / second)
    reasons = scenic().findings.record()["skipped"]
    assert (reasons["in a copy of another photo"], reasons["a copy of another scene picture"]) == (2, 1)


def test_the_options_rebuild_the_same_data():
    data = scenic()
    assert data_prep.load("scene-object", **data.options).fingerprint() == data.fingerprint()
    assert scenic(data_seed=1).fingerprint() != data.fingerprint()


def test_both_layouts_of_places_give_the_same_data(tmp_path):
    write_places(tmp_path / "easy", lambda scene: f"places365_standard/train/{scene.replace('/', '-')}")
    easy = scenic(places=tmp_path / "easy", scenes="/b/beach, desert-sand, Forest/Broadleaf")
    assert easy.fingerprint() == scenic().fingerprint()


def test_too_few_objects_are_counted_with_the_option_that_helps():
    with pytest.raises(InputError, match=r"(?s)needs 20.*\nhorse +0 +0 +24 +36\n.*Set min_area=0\.$"):
        coloured(min_area=200)
    with pytest.raises(InputError, match=r"(?s)Too few objects of person:.*\nperson +1 .*classes="):
        coloured(classes="dog,person")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "dog,hors,bird"}, "Did you mean 'horse'"),
        ({"classes": "dog,Dog,bird"}, "names 'dog' twice"),
        ({"classes": "dog"}, "2 to 1,000"),
        ({"bias": 0.5}, "last one for the test domain"),
        ({"bias": [0.5] * 40}, "images for 39 training domains"),
        ({"scenes": "beach"}, "one scene for each of the 3 classes"),
        (
            {"scenes": "beach,desert,forest/broadleaf"},
            "Did you mean 'desert/sand'",
        ),
        (
            {"scenes": "beach,zoo,desert/sand"},
            "'zoo'.*beach, desert/sand, forest/",
        ),
        ({"places": "nowhere"}, "not a folder"),
        ({"coco": "nowhere"}, "has no annotations/instances_train2017.json"),
        ({"objects": "stand-in", "coco": "."}, "Keep one"),
        ({"objects": "stand-in", "scenes": "beach,canyon,zoo"}, "(?s)stand-in scene 'zoo'.*places=DIR"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        scenic(**options)


@pytest.mark.parametrize("text", ['{"images": [', "[]", '{"images": []}'])
def test_damaged_annotations_are_named(root, text):
    (root / "coco" / coco.ANNOTATION_FILES[0]).write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=r"instances_train2017\.json is not as expected.*whole copy"):
        coloured()


def test_unreadable_photos_are_all_listed_and_skipped_only_on_request(root):
    names = [f"train2017/{3:012}.jpg", f"train2017/{7:012}.jpg", "b/beach/00000004.jpg"]
    for folder, name in zip(("coco", "coco", "places365/data_256"), names, strict=True):
        (root / folder / name).write_bytes((root / folder / name).read_bytes()[:-30])
    with pytest.raises(InputError, match="(?s)" + ".*".join([*names, "skip_unreadable=true"])):
        scenic()
    data = scenic(skip_unreadable=True)
    assert data.findings.record()["unreadable"] == names
    assert len(data.origins) == 2 * (PHOTOS - 2)
    assert not [origin for origin in data.origins for name in names if name in origin]


def test_with_no_readable_photo_the_classes_are_missed(root):
    for path in (root / "coco/train2017").iterdir():
        path.write_bytes(b"")
    with pytest.raises(InputError, match="No dog or horse or bird is left"):
        scenic(skip_unreadable=True)


def test_the_cache_is_used_until_a_source_changes(root, monkeypatch):
    first = coloured().fingerprint()
    with monkeypatch.context() as patch:
        patch.setattr(coco, "cut", None)
        patch.setattr(coco, "_select", None)
        assert coloured().fingerprint() == first
    for path in (root.parent / "cache" / "objects").iterdir():
        path.write_bytes(path.read_bytes()[:-9] + b"spoiled!!")
    assert coloured().fingerprint() == first
    noise(root / "coco/train2017" / f"{5:012}.jpg", 99)
    second = coloured().fingerprint()
    listing = root / "coco" / coco.ANNOTATION_FILES[0]
    listing.write_text(
        listing.read_text(encoding="utf-8").replace("[[18, 4, 28, 4,", "[[18, 4, 20, 4,"), encoding="utf-8"
    )
    assert len({first, second, coloured().fingerprint()}) == 3


def test_the_steps_end_in_the_benchmarks_own_images():
    data = scenic()
    finished = construction_steps(data).query("step == 'image'")
    assert tuple(finished.name) == CLASSES
    for source, image in zip(finished.source, finished.image, strict=True):
        assert np.array_equal(data.train.images[data.train.sources == source][0], image)


def test_the_command_line_trains_on_objects(root, tmp_path):
    settings = [f"classes={','.join(CLASSES)}", f"scenes={','.join(SCENES)}", "min_area=50", "crop=true"]
    words = [
        "train",
        "--dataset",
        "scene-object",
        "--method",
        "sfp",
        "--steps",
        "3",
        "--out",
        str(tmp_path / "x"),
    ]
    assert main([*words, *(f"--set={each}" for each in [*settings, "width=2", "image_size=16"])]) == 0
    stored = json.loads((tmp_path / "x" / "result.json").read_text(encoding="utf-8"))["data"]
    assert stored["skipped"]["a crowd"] == 1
    assert stored["source"] == "objects of 36 COCO photos and places365 scenes"


@pytest.mark.parametrize("options", [ObjectOptions, SceneOptions])
def test_sfps_classes_are_the_same_data_as_their_list(options):
    listed = "person,giraffe,truck,cup,airplane,horse,elephant,umbrella,zebra,train"
    assert options(classes="SFP") == options(classes=listed)
    assert len({*options(classes="sfp").classes} & {*options().classes}) == 5


def test_sfps_classes_have_no_stand_ins():
    with pytest.raises(InputError, match="classes=sfp needs objects=coco"):
        ObjectOptions(classes="sfp", objects="stand-in")
