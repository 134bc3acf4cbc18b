"""Finding the published sets; and the tools with which the other tests build miniatures of them."""

import zlib

import numpy as np
import pytest
from helpers import tiny_run
from PIL import Image

import data_prep
from data_prep import InputError
from data_prep.catalogue import OPTIONS

MINIATURE = pytest.mark.filterwarnings("ignore:This copy of")
PACS_DOMAINS = ("art_painting", "cartoon", "photo", "sketch")


def draw(root, paths, side=8):
    """Noise that differs from path to path."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(zlib.crc32(path.encode())).integers(0, 256, (side, side, 3), np.uint8)
        Image.fromarray(noise).save(root / path)
    return root


def draw_domains(root, domains, classes=("cat", "dog"), files=("1.jpg", "2.jpg", "3.jpg")):
    return draw(
        root, [f"{domain}/{label}/{file}" for domain in domains for label in classes for file in files]
    )


def load(name, **options):
    return data_prep.load(name, image_size=16, **options)


def samples(data, split):
    """The class of each file of a split."""
    pairs = zip(split.sources.tolist(), split.labels.tolist(), strict=True)
    return {data.origins[source]: data.classes[label] for source, label in pairs}


def domains_of(data, split):
    pairs = zip(split.sources.tolist(), split.domains.tolist(), strict=True)
    return {data.origins[source]: data.domains[domain] for source, domain in pairs}


def trained(data, method="erm"):
    return tiny_run(data, method, network="small-cnn", steps=3, batch_size=2)


@pytest.mark.parametrize(
    ("name", "folder", "fetchable"),
    [
        ("pacs", "PACS", False),
        ("vlcs", "VLCS", False),
        ("office-home", "office_home", False),
        ("terra-incognita", "terra_incognita", True),
        ("domain-net", "domain_net", True),
        ("iwildcam", "iwildcam_v2.0", True),
        ("fmow", "fmow_v1.1", True),
        ("imagenet", "imagenet", False),
    ],
)
def test_a_missing_set_says_what_to_put_where(name, folder, fetchable, tmp_path, monkeypatch):
    monkeypatch.setenv("EVIL_DATA", str(tmp_path))
    with pytest.raises(InputError, match=r"must hold .* from https?://") as caught:
        load(name)
    assert f"Put it at {tmp_path / folder}," in str(caught.value)
    assert ("download=true" in str(caught.value)) == fetchable


@pytest.mark.parametrize("name", [name for name, options in OPTIONS.items() if "root" in options.names()])
def test_a_wrong_root_is_refused(name, tmp_path):
    with pytest.raises(InputError, match="which is not a folder"):
        load(name, root=tmp_path / "absent")
    with pytest.raises(InputError, match="must hold"):
        load(name, root=tmp_path)


def test_it_says_when_there_is_no_data_folder(monkeypatch):
    monkeypatch.delenv("EVIL_DATA", raising=False)
    with pytest.raises(InputError, match="EVIL_DATA is unset"):
        load("vlcs")


@MINIATURE
@pytest.mark.parametrize("spelling", ["PACS", "Pacs"])
def test_where_a_set_lies_changes_nothing(tmp_path, monkeypatch, spelling):
    monkeypatch.setenv("EVIL_DATA", str(tmp_path))
    found = draw_domains(tmp_path / spelling, PACS_DOMAINS)
    elsewhere = draw_domains(tmp_path / "other" / "kfold", PACS_DOMAINS)
    first, second = load("pacs"), load("pacs", root=elsewhere)
    assert (first.options, first.fingerprint()) == (second.options, second.fingerprint())
    assert sorted(entry.name for entry in found.iterdir()) == list(PACS_DOMAINS)


@pytest.mark.parametrize("name", ["iwildcam", "fmow", "imagenet"])
def test_a_set_with_its_own_test_leaves_no_domain_out(name):
    with pytest.raises(InputError, match="Drop test_domain"):
        load(name, test_domain="test")
