import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageOps
from test_published import MINIATURE, domains_of, draw, load, samples, trained

import data_prep
from data_prep import InputError
from evil_lib.runs.spec import resolve

pytestmark = MINIATURE
# By label. ImageNet-R has 2, 6 and 954; ImageNet-A has 6, 530 and 954; ObjectNet has 409, 530 and 954.
SYNSETS = {
    2: "n01484850",
    6: "n01498041",
    10: "n01530575",
    409: "n02708093",
    530: "n03196217",
    954: "n07753592",
}
V2 = "imagenetv2-matched-frequency-format-val"
TRAINING = [f"train/{synset}/{synset}_{n}.JPEG" for synset in SYNSETS.values() for n in range(3)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EVIL_DATA", str(tmp_path))
    for n in range(3):
        draw(tmp_path / "imagenet", TRAINING[n::3], side=8 + 16 * n)
    draw(tmp_path / "imagenet", [f"val/{name}/ILSVRC2012_val_{n}.JPEG" for n, name in SYNSETS.items()])
    draw(tmp_path, [f"{V2}/{label}/0.jpeg" for label in (2, 10, 409)])
    draw(tmp_path, [f"imagenet-r/{SYNSETS[label]}/art_0.jpg" for label in (2, 954)])
    draw(
        tmp_path, [f"imagenet-a/{SYNSETS[6]}/0.001_cup _ cup_0.9.jpg", f"sketch/{SYNSETS[10]}/sketch_0.JPEG"]
    )
    (tmp_path / "imagenet-r" / "README.txt").write_text("The classes", encoding="utf-8")
    objectnet = tmp_path / "objectnet-1.0"
    draw(objectnet / "images", ["alarm_clock/a.png", "banana/b.png", "squeegee/c.png", "squeegee/d.png"])
    (objectnet / "mappings").mkdir()
    mappings = {
        "folder_to_objectnet_label": {
            "alarm_clock": "Alarm clock",
            "banana": "Banana",
            "squeegee": "Squeegee",
        },
        "objectnet_to_imagenet_1k": {"Alarm clock": "analog clock; digital clock", "Banana": "banana"},
    }
    for name, mapping in mappings.items():
        (objectnet / "mappings" / f"{name}.json").write_text(json.dumps(mapping), encoding="utf-8")
    return tmp_path


def test_every_variant_has_imagenets_labels(folder):
    data = load("imagenet")
    assert len(data.classes) == 1000
    assert {label: data.classes[label] for label in SYNSETS} == SYNSETS
    found = zip(samples(data, data.test), data.test.domains, data.test.labels.tolist(), strict=True)
    assert sorted((data.domains[domain], Path(path).parent.name, label) for path, domain, label in found) == [
        ("a", SYNSETS[6], 6),
        ("objectnet", "alarm_clock", 409),
        ("objectnet", "banana", 954),
        ("r", SYNSETS[2], 2),
        ("r", SYNSETS[954], 954),
        ("sketch", SYNSETS[10], 10),
        ("v2", "10", 10),
        ("v2", "2", 2),
        ("v2", "409", 409),
    ]
    assert data.further["id_test"].labels.tolist() == list(SYNSETS)
    assert data.findings.record()["skipped"] == {"not an image": 1, "a class that ImageNet lacks": 1}


def test_validation_is_a_seeded_fiftieth_of_each_training_class(folder):
    more = [f"train/{SYNSETS[2]}/more_{n}.JPEG" for n in range(97)]
    draw(folder / "imagenet", more)
    first, again, other = (load("imagenet", variants="a", data_seed=seed) for seed in (0, 0, 1))
    assert Counter(first.validation.labels.tolist()) == dict.fromkeys(SYNSETS, 1) | {2: 2}
    assert sorted([*samples(first, first.train), *samples(first, first.validation)]) == sorted(
        TRAINING + more
    )
    assert first.fingerprint() == again.fingerprint() != other.fingerprint()


def test_predictions_keep_to_each_variants_classes(folder):
    data = load("imagenet")
    logits = torch.zeros(len(data.test), 1000)
    logits[:, [10, 2, 530, 954]] = torch.tensor([4.0, 3.0, 2.0, 1.0])
    predictions = data.scoring.predictions(logits, data.test)
    answers = set(zip(domains_of(data, data.test).values(), predictions.tolist(), strict=True))
    # A digital clock is right for ObjectNet's alarm clock, whose label is the analog one's.
    assert answers == {("v2", 10), ("sketch", 10), ("r", 2), ("a", 530), ("objectnet", 409)}
    each = {"v2": 1 / 3, "r": 1 / 2, "a": 0, "sketch": 1, "objectnet": 1 / 2}
    expected = {f"{name}_accuracy": value for name, value in each.items()}
    expected["mean_variant_accuracy"] = sum(each.values()) / 5
    assert data.scoring.metrics(predictions, data.test) == pytest.approx(expected)
    assert data.scoring.predictions(logits[:6], data.further["id_test"]).tolist() == [10] * 6


def test_a_run_reports_each_chosen_variant_and_their_mean(folder):
    data = load("imagenet", variants="ObjectNet,r,r", train_domains=2)
    result = trained(data).result
    assert data.options["variants"] == ("r", "objectnet")
    r, objectnet = result["domain_accuracy"]["r"], result["domain_accuracy"]["objectnet"]
    assert result["metrics"] == {
        "test_r_accuracy": r,
        "test_objectnet_accuracy": objectnet,
        "test_mean_variant_accuracy": (r + objectnet) / 2,
    }
    assert "id_test_accuracy" in result


def test_missing_variants_are_all_named(folder):
    shutil.rmtree(folder / "imagenet-a")
    shutil.rmtree(folder / "sketch")
    with pytest.raises(InputError, match=r"(?s)ImageNet-A was not.*Sketch was not.*variants=v2,r,objectnet"):
        load("imagenet")
    with pytest.raises(InputError, match="variants is empty"):
        load("imagenet", variants="")


def test_variants_may_lie_inside_imagenet_and_v2_may_be_named_by_synset(folder):
    expected = load("imagenet", variants="v2").test.labels.sort().values
    moved = (folder / V2).rename(folder / "imagenet" / V2)
    for label in (2, 10, 409):
        (moved / str(label)).rename(moved / SYNSETS[label])
    assert torch.equal(load("imagenet", variants="v2").test.labels, expected)


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        (f"imagenet-r/{SYNSETS[10]}/0.jpg", "n01530575 is not a class of ImageNet-R"),
        (f"{V2}/1000/0.jpeg", "1000 is not a class of ImageNetV2"),
        ("imagenet/val/ILSVRC2012_val_00000001.JPEG", "lies in no class folder.*torchvision"),
    ],
)
def test_images_of_no_known_class_are_an_error(stray, message, folder):
    draw(folder, [stray])
    with pytest.raises(InputError, match=message):
        load("imagenet")


def test_a_mapping_to_no_class_is_an_error(folder):
    (folder / "objectnet-1.0/mappings/objectnet_to_imagenet_1k.json").write_text(
        '{"Banana": "plantain"}', encoding="utf-8"
    )
    with pytest.raises(InputError, match="'plantain' is not a class of ImageNet"):
        load("imagenet")


def test_domains_are_invented_only_on_request_or_for_a_run_that_had_them(folder):
    data = load("imagenet", variants="a")
    assert set(domains_of(data, data.train).values()) == {"train"}
    with pytest.raises(InputError, match="domain_file or train_domains"):
        resolve(data, "evil", {"network": "small-cnn"})
    banded = load("imagenet", variants="a", train_domains=4)
    assert data.as_in(resolve(banded, "erm", {}).header).fingerprint() == banded.fingerprint()


def test_domains_are_bands_of_file_size(folder):
    data = load("imagenet", variants="a", train_domains=3)
    domains = domains_of(data, data.train) | domains_of(data, data.validation)
    assert domains == {path: f"size-{row % 3 + 1}" for row, path in enumerate(TRAINING)}
    assert "3 equal bands of file size" in data.recipe


def test_domains_may_come_from_a_table(folder):
    given = {path: ("indoor", "outdoor")[row % 2] for row, path in enumerate(TRAINING)}
    table = folder / "domains.csv"
    lines = ["path,domain", *(f"D:/{path},{domain}".replace("/", "\\") for path, domain in given.items())]
    table.write_text("\n".join(lines), encoding="utf-8-sig")
    data = load("imagenet", variants="a", domain_file=table)
    assert domains_of(data, data.train) | domains_of(data, data.validation) == given
    assert "domains.csv" in data.recipe
    for content, message in (
        (lines[:-2], "no domain for 2 of the images"),
        ([*lines, lines[1].replace("indoor", "outdoor")], "two domains"),
        ([line.replace("indoor", "Sketch") for line in lines], "name of a test set"),
    ):
        table.write_text("\n".join(content), encoding="utf-8")
        with pytest.raises(InputError, match=message):
            load("imagenet", variants="a", domain_file=table)


def test_objectnets_red_border_is_cut_off(folder):
    framed = ImageOps.expand(Image.new("RGB", (16, 16), "blue"), 2, "red")
    framed.save(folder / "objectnet-1.0/images/banana/b.png")
    for memory_gb in (0, 1):
        data = data_prep.load("imagenet", image_size=16, variants="objectnet", memory_gb=memory_gb)
        assert data.test.inputs[data.test.labels == 954].mean((0, 2, 3)).tolist() == [0, 0, 1]
