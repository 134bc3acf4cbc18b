"""Every reader, with each of its folders and files closed to the user or made a loop of links."""

import codecs
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import image_folder
from test_objects import SCENES, SMALL, write_coco, write_places
from test_published import MINIATURE, PACS_DOMAINS, draw, draw_domains
from test_published_domainbed import caltech_camera_traps
from test_published_imagenet import SYNSETS, TRAINING
from test_published_wilds import iwildcam

import data_prep
from data_prep import InputError

pytestmark = [MINIATURE, pytest.mark.skipif(os.name != "posix", reason="needs Unix's permissions")]
NOBODY = 65534


def own_folder(root):
    return image_folder(root / "pets"), {}


def own_table(root):
    rows = [path.relative_to(root) for path in image_folder(root / "pets").rglob("*.png")]
    lines = ["path,label,domain", *(f"{row},{row.parts[2]},{row.parts[1]}" for row in rows)]
    (root / "pets.csv").write_text("\n".join(lines), encoding="utf-8")
    return root / "pets.csv", {}


def pacs(root):
    draw_domains(root / "PACS", PACS_DOMAINS)
    return "pacs", {}


def camera_traps(root):
    caltech_camera_traps(root / "traps")
    return "terra-incognita", {"root": root / "traps"}


def wilds(root):
    iwildcam(root / "iwildcam_v2.0")
    return "iwildcam", {}


def imagenet(root):
    draw(root / "imagenet", [*TRAINING, f"val/{SYNSETS[2]}/0.JPEG", f"imagenet-r/{SYNSETS[954]}/0.jpg"])
    return "imagenet", {"variants": "r"}


def objects(root):
    write_coco(root / "coco")
    write_places(root / "places365")
    return "scene-object", SMALL | {"scenes": SCENES, "coco": root / "coco"}


READERS = [own_folder, own_table, pacs, camera_traps, wilds, imagenet, objects]


@pytest.fixture
def root(monkeypatch):
    """Not under `tmp_path`, which only its owner may enter."""
    monkeypatch.setattr("data_prep.download.PAUSES", ())
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        Path(name, "data").mkdir()
        monkeypatch.setenv("EVIL_DATA", f"{name}/data")
        yield Path(name, "data")


@contextmanager
def as_a_user():
    """No folder is closed to root."""
    codecs.lookup("idna")  # a download imports it late, and Python's own folder may be closed to that user
    before = os.geteuid()
    os.seteuid(before or NOBODY)
    try:
        yield
    finally:
        os.seteuid(before)


@contextmanager
def with_mode(path, mode):
    before = path.stat().st_mode
    path.chmod(mode)
    try:
        with as_a_user():
            yield
    finally:
        path.chmod(before)


def closed(path):
    return with_mode(path, 0)


def only_listable(path):
    """What `chmod -R 644` leaves."""
    return with_mode(path, 0o644)


@contextmanager
def looped(path):
    aside = path.rename(path.with_name(".aside"))
    path.symlink_to(path.name)
    try:
        with as_a_user():
            yield
    finally:
        path.unlink()
        aside.rename(path)


def samples_of_the_tree(folder):
    """The first and the last entry of each folder on the way down."""
    entries = sorted(folder.glob("[!.]*"))
    return [
        folder,
        *(path for entry in entries[:1] + entries[1:][-1:] for path in samples_of_the_tree(entry)),
    ]


@pytest.mark.parametrize("spoil", [closed, only_listable, looped])
@pytest.mark.parametrize("reader", READERS)
def test_a_spoilt_path_is_named_or_changes_nothing(root, reader, spoil, monkeypatch):
    name, options = reader(root)
    options = options | {"image_size": 16}
    whole, messages = data_prep.load(name, **options).fingerprint(), []
    monkeypatch.setenv("EVIL_CACHE", str(root.parent / "cache"))
    for path in samples_of_the_tree(root):
        try:
            with spoil(path):
                assert data_prep.load(name, **options).fingerprint() == whole, path
        except InputError as error:
            messages.append(str(error))
    assert messages
    assert spoil is looped or any("Permission denied" in message for message in messages)


@pytest.mark.parametrize("call", [data_prep.load, data_prep.inspect])
def test_digits_in_a_closed_folder_are_named(root, call):
    (root / "MNIST").mkdir()
    with closed(root / "MNIST"), pytest.raises(InputError, match=r"Cannot open .*MNIST.*Permission denied"):
        call("colored-mnist")


def test_a_closed_cache_is_named(root, monkeypatch):
    monkeypatch.setenv("EVIL_CACHE", str(root))
    with closed(root), pytest.raises(InputError, match=f"{root}.*Permission denied"):
        data_prep.load("colored-object", objects="stand-in")


def test_a_name_that_is_too_long_is_no_traceback():
    with pytest.raises(InputError, match=r"too long|no folder or file"):
        data_prep.load("a" * 5000 + "/pets")
