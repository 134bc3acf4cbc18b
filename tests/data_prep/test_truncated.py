"""Images that are cut short: a published set reads them as DomainBed does, and a user's folder does not."""

import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from test_published import MINIATURE, draw_domains, load, trained

import data_prep
from data_prep import InputError
from data_prep.decode import UnreadableImageError, open_rgb
from data_prep.image_files import read

pytestmark = [MINIATURE, pytest.mark.filterwarnings("ignore:.*truncated images are used")]
CUT = "VOC2007/dog/2.jpg"


def encoded(mode="RGB", **settings):
    content = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    Image.fromarray(noise).convert(mode).save(content, **{"format": "JPEG"} | settings)
    return content.getvalue()


def as_domainbed_reads(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        with Image.open(path) as image:
            return image.convert("RGB")


@pytest.fixture
def vlcs(tmp_path):
    root = draw_domains(tmp_path / "vlcs", ("Caltech101", "LabelMe", "SUN09", "VOC2007"))
    (root / CUT).write_bytes(encoded()[:1500])
    return root


@pytest.mark.parametrize(
    "settings", [{}, {"progressive": True}, {"mode": "L"}, {"mode": "CMYK"}, {"format": "PNG"}], ids=str
)
def test_the_pixels_are_those_of_pillows_switch_wherever_the_cut_is(tmp_path, monkeypatch, settings):
    content, path, compared = encoded(**settings), tmp_path / "a", 0
    for length in [*range(0, len(content), 29), *range(len(content) - 24, len(content))]:
        path.write_bytes(content[:length])
        try:
            expected = as_domainbed_reads(path, monkeypatch)
        except OSError:  # within the header
            with pytest.raises(UnreadableImageError):
                open_rgb(path, lenient=True)
        else:
            assert open_rgb(path, lenient=True)[0].tobytes() == expected.tobytes(), length
            compared += 1
    assert compared > 50


@pytest.mark.parametrize("memory_gb", [1, 0])
def test_a_published_set_uses_a_truncated_image(vlcs, tmp_path, monkeypatch, memory_gb):
    mended = shutil.copytree(vlcs, tmp_path / "mended")
    as_domainbed_reads(vlcs / CUT, monkeypatch).save(mended / CUT, "PNG")
    cut, whole = (
        data_prep.load("vlcs", root=root, image_size=32, memory_gb=memory_gb) for root in (vlcs, mended)
    )
    assert CUT in [cut.origins[source] for source in cut.test.sources]
    assert cut.fingerprint() == whole.fingerprint()
    assert torch.equal(read(cut.test.images), read(whole.test.images))


def test_truncated_images_are_listed(vlcs):
    with pytest.warns(match=f"truncated images are used as far as they go: 1, such as {CUT}") as caught:
        data = data_prep.load("vlcs", root=vlcs, image_size=16)
    assert caught[-1].filename == __file__
    stored = trained(data).result["data"]
    assert (stored["truncated"], stored["unreadable"]) == ([CUT], [])
    inventory = data_prep.inspect("vlcs", root=vlcs, image_size=16)
    assert [entry["item"] for entry in inventory.as_dict()["truncated"]] == [CUT]
    assert f"as far as they go:\n  {CUT}" in repr(inventory)


def test_the_same_files_as_a_users_folder_are_refused(vlcs):
    load("vlcs", root=vlcs)
    with pytest.raises(InputError, match=f"{CUT}: damaged: image file is truncated"):
        load(vlcs)
    assert ImageFile.LOAD_TRUNCATED_IMAGES is False
