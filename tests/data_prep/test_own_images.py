"""Folders of images as people really keep them."""

import json
import os
import shutil
import struct
import time
import unicodedata
import zlib

import numpy as np
import pytest
import torch
from helpers import image_folder, picture, same, tiny_run
from PIL import Image

import data_prep
import evil_lib
from data_prep import InputError, decode, image_files
from data_prep.image_files import ImageFiles, read
from evil_lib.cli import main


@pytest.fixture
def root(tmp_path):
    return image_folder(tmp_path / "pets")


def load(root, **options):
    return data_prep.load(root, image_size=16, **options)


@pytest.fixture
def decoded(monkeypatch):
    paths, real = [], decode.decode
    monkeypatch.setattr(decode, "decode", lambda path, *rest: paths.append(path) or real(path, *rest))
    return paths


def test_one_domain_is_left_out_and_a_fifth_of_the_others_validates(root):
    data = load(root, test_domain="FIELD")
    assert (data.classes, data.domains) == (("cat", "dog", "fox"), ("field", "home", "studio"))
    assert data.summary().values.tolist() == [
        ["train", "home", 12],
        ["train", "studio", 12],
        ["validation", "home", 3],
        ["validation", "studio", 3],
        ["test", "field", 15],
    ]
    assert len({source for split in data.splits.values() for source in split.sources.tolist()}) == 45
    for split in data.splits.values():
        for image, label, domain, _, source in zip(*split.columns(), strict=True):
            assert data.origins[source].startswith(f"{data.domains[domain]}/{data.classes[label]}/")
            assert np.array_equal(image.permute(1, 2, 0), Image.open(root / data.origins[source]))
    assert load(root).options["test_domain"] == "studio"
    (root / "field").rename(root / "a test")
    (root / "home").rename(root / "Test")
    (root / "studio").rename(root / "train")
    assert load(root).options["test_domain"] == "Test"


def test_clutter_case_and_suffixes_change_nothing(root):
    clean = load(root).fingerprint()
    for stray in ("home/cat/.ipynb_checkpoints/0.png", "__MACOSX/home/cat/0.png", "home/cat/._0.png"):
        (root / stray).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / "home/cat/0.png", root / stray)
    for stray in ("README.txt", "home/Thumbs.db", "home/cat/0.xml"):
        (root / stray).write_text("no picture", encoding="utf-8")
    (root / "home/New folder").mkdir()
    (root / "home/cat/back").symlink_to(root)
    (root / "home/dog/1.png").rename(root / "home/dog/1.JPG")
    (root / "home/dog/2.png").rename(root / "home/dog/2")
    (root / "home/fox").rename(root / "home/FOX ")
    data = load(root)
    assert (data.fingerprint(), data.classes) == (clean, ("cat", "dog", "fox"))
    assert data.findings.record()["skipped"] == {
        "not an image": 3,
        "hidden, or made by the system": 3,
        "an empty folder": 1,
        "a link to a folder above it": 1,
    }


def test_names_in_any_script_are_kept_and_stay_text(tmp_path, capsys):
    classes = ("<b>$x$", "café", "猫")
    root = image_folder(tmp_path / "données", classes=classes, domains=("дом", "家"))
    (root / "дом/café").rename(root / "дом" / unicodedata.normalize("NFD", "café"))
    os.rename(root / "家/猫/0.png", os.fsencode(root / "家/猫") + b"/\xff\n.png")  # noqa: PTH104
    data = load(root)
    assert (data.classes, len(data.test)) == (classes, 15)
    assert "家/猫/\\udcff\\n.png" in data.origins
    assert "<b>$" not in data._repr_html_()
    assert "&lt;b&gt;$x$" in data._repr_html_()
    assert main(["inspect", str(root)]) == 0
    assert "猫" in capsys.readouterr().out


def test_a_missing_class_shifts_no_label(root):
    shutil.rmtree(root / "home/dog")
    data = load(root, test_domain="home")
    assert set(data.test.labels.tolist()) == {0, 2}
    assert "home has no dog" in repr(data_prep.inspect(root))
    shutil.rmtree(root / "field/dog")
    with pytest.warns(UserWarning, match="no training image has the test's class 'dog'"):
        assert load(root).classes == ("cat", "dog", "fox")


@pytest.mark.parametrize("link", ["gone.png", "gone", "home/gone", "home/gone.png"])
def test_a_link_to_nothing_is_left_out_on_request(root, link):
    clean = load(root).fingerprint()
    (root / link).symlink_to("nowhere")
    with pytest.raises(InputError, match=r"link to nothing.*skip_unreadable"):
        load(root)
    with pytest.warns(UserWarning, match=f"links to nothing.*{link}"):
        assert load(root, skip_unreadable=True).fingerprint() == clean


def test_a_renamed_class_is_other_data(root, tmp_path):
    tiny_run(load(root), "erm", out=tmp_path / "run", network="small-cnn", steps=1)
    for folder in list(root.glob("*/cat")):
        folder.rename(folder.with_name("bird"))
    with pytest.raises(InputError, match="its data was different"):
        tiny_run(load(root), "erm", out=tmp_path / "run", network="small-cnn", steps=1)


def test_numbered_classes_are_in_numerical_order(tmp_path):
    data = load(
        image_folder(tmp_path / "n", classes=("10", "2", "9"), domains=("2019", "2020")), test_domain=2019
    )
    assert (data.classes, data.options["test_domain"]) == (("2", "9", "10"), "2019")


def test_all_unreadable_images_are_listed_and_skipping_is_recorded(root):
    clean = tiny_run(load(root), "erm", network="small-cnn", steps=3)
    picture(0, 0).resize((200, 200)).save(root / "home/cat/cut.jpg")
    (root / "home/cat/cut.jpg").write_bytes((root / "home/cat/cut.jpg").read_bytes()[:2000])
    (root / "field/dog/empty.png").touch()
    (root / "studio/fox/gone.png").symlink_to("nowhere")
    with pytest.raises(
        InputError, match=r"(?s)3 of 48.*empty.png.*cut.jpg.*truncated.*gone.png.*skip_unreadable"
    ):
        load(root)
    run = tiny_run(load(root, skip_unreadable=True), "erm", network="small-cnn", steps=3)
    assert run.result["data"]["unreadable"] == [
        "field/dog/empty.png",
        "home/cat/cut.jpg",
        "studio/fox/gone.png",
    ]
    assert run.config["skip_unreadable"] is True
    assert same(run.model, clean.model)


@pytest.mark.parametrize("side", [9_000, 12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(root, side, recwarn):
    content = bytearray((root / "home/cat/0.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (root / "home/cat/huge.png").write_bytes(content)
    with pytest.raises(InputError, match=r"huge.png: .*limit of 80 megapixels"):
        load(root)
    assert not recwarn


def test_inspect_counts_and_finds_copies_in_another_format(root, capsys):
    Image.open(root / "home/cat/0.png").convert("RGBA").save(root / "studio/cat/copy.tif")
    (root / "home/cat/bad.png").write_text("no", encoding="utf-8")
    (root / "notes.txt").touch()
    assert main(["inspect", str(root), "--json", "--set", "image_size=16"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["classes"] == ["cat", "dog", "fox"]
    assert found["counts"]["studio"] == {"cat": 6, "dog": 5, "fox": 5}
    assert found["duplicates"] == [["home/cat/0.png", "studio/cat/copy.tif"]]
    assert [entry["item"] for entry in found["unreadable"] + found["skipped"]] == [
        "home/cat/bad.png",
        "notes.txt",
    ]
    assert found["converted"] == {"RGBA": 1}
    assert (Image.open(found["pictures"]).format, found["groups"]) == ("PNG", "class")


def test_images_are_decoded_once_and_an_edit_shows(root, decoded, monkeypatch):
    monkeypatch.setattr(image_files, "SHARD", 10)
    first = load(root).fingerprint()
    load(root, test_domain="home")
    assert len(decoded) == 45
    path = root / "home/cat/0.png"
    before = path.stat()
    time.sleep(0.02)
    picture(2, 999).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    edited = load(root).fingerprint()
    assert (edited != first, len(decoded)) == (True, 55)
    (root / "studio/fox/4.png").unlink()
    assert len(load(root).test) == 14


@pytest.mark.parametrize("damage", [lambda content: content[:50], lambda content: content[:-9] + bytes(9)])
def test_a_damaged_cache_is_decoded_again(root, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("EVIL_CACHE", str(tmp_path / "cache"))
    first = load(root)
    (shard,) = (tmp_path / "cache").rglob("*.safetensors")
    shard.write_bytes(damage(shard.read_bytes()))
    assert torch.equal(load(root).test.images, first.test.images)


@pytest.mark.parametrize("method", ["evil", "sfp"])
def test_a_streamed_set_trains_to_the_same_weights(root, method):
    resident, streamed = load(root), load(root, memory_gb=0)
    assert isinstance(streamed.train.images, ImageFiles)
    assert torch.equal(read(streamed.train.images), resident.train.images)
    assert (streamed.fingerprint(), streamed.options) == (resident.fingerprint(), resident.options)
    runs = [
        tiny_run(data, method, network="small-cnn", steps=6, probes="sharpness")
        for data in (resident, streamed)
    ]
    assert same(*(run.model for run in runs))
    assert "<img" in streamed._repr_html_()
    (root / streamed.origins[streamed.test.sources[0]]).unlink()
    with pytest.raises(InputError, match="can no longer be read"):
        read(streamed.test.images)


@pytest.mark.parametrize(
    ("place", "options", "message"),
    [
        ("home/cat", {}, "too near the top"),
        ("home", {"test_domain": "cat"}, "has one domain, 'all'.*Leave test_domain unset"),
        ("..", {}, "has one domain, 'pets'.*name it instead"),
        ("nowhere", {}, "no folder or file"),
        ("home/cat/0.png", {}, "not a folder or a .csv"),
        (".", {"test_domain": "hom"}, "Did you mean 'home'"),
        (".", {"augment": "maybe"}, "domainbed, false, shift"),
        (".", {"bias": 0.5}, "Unknown .* option 'bias'"),
    ],
)
def test_mistakes_are_named(root, place, options, message):
    with pytest.raises(InputError, match=message):
        load(root / place, **options)


def test_one_call_goes_from_a_folder_to_a_table(root):
    options = {"network": "small-cnn", "width": 4, "steps": 30, "lr": 0.01, "augment": False}
    table = evil_lib.compare(root, ["erm", "sfp"], seeds=2, test_domain="home", image_size=16, **options)
    assert list(table.index) == ["erm", "sfp"]
    assert table.test_accuracy["erm"] > 0.9
