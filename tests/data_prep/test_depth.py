"""Images of more than eight bits, and those with a fourth band."""

import struct
import zlib

import numpy as np
import pytest
import torch
from helpers import tiny_run
from PIL import Image
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import data_prep
import evil_lib
from data_prep import InputError, from_arrays, from_dataset
from data_prep.image_files import read

SHARES = np.random.default_rng(0).random((20, 16, 16))
LABELS = np.arange(20) // 10
SETS = {  # each with its black and its white
    "12 bits": ((SHARES * 4095).astype(np.uint16), 0, 4095),
    "thermal": ((30000 + SHARES * 900).astype(np.uint16), 30000, 30900),
    "Hounsfield": ((SHARES * 3000 - 1000).astype(np.int32), -1000, 2000),
    "dim and bright": ((SHARES * np.where(LABELS, 200, 0.9)[:, None, None]).astype(np.float32), 0, 255),
    "tiny floats": ((SHARES * 1e-4).astype(np.float32), 0, 1e-4),
    "kelvins": ((290 + SHARES * 15).astype(np.float32), 290, 305),
}


def folder(root, images):
    paths = [root / str(label) / f"{n:02}.tif" for n, label in enumerate(LABELS)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return paths


def chances(table):
    return table.probability_1.to_numpy()


@pytest.mark.parametrize("name", SETS)
def test_every_form_has_one_scale_in_training_and_in_prediction(tmp_path, name):
    images, black, white = SETS[name]
    paths = folder(tmp_path / "set", images)
    data = data_prep.load(tmp_path / "set", image_size=16)
    expected = (images[data.train.sources] - float(black)) / (white - black)
    assert np.abs(data.train.inputs[:, 0].numpy() - expected).max() < 0.01
    streamed = data_prep.load(tmp_path / "set", image_size=16, memory_gb=0)
    assert torch.equal(read(streamed.test.images), data.test.images)
    for other in (
        from_arrays(images, LABELS),
        from_arrays([Image.open(path) for path in paths], LABELS),
        from_dataset(zip(paths, LABELS, strict=True)),
        from_dataset(ImageFolder(tmp_path / "set")),
        from_dataset(ImageFolder(tmp_path / "set", ToTensor())),
        from_dataset(TensorDataset(torch.tensor(images.astype(float)), torch.tensor(LABELS))),
    ):
        assert (other.fingerprint(), other.reading) == (data.fingerprint(), data.reading)
    tiny_run(data, "erm", network="small-cnn", steps=3, out=tmp_path / "run")
    run, row = evil_lib.load_run(tmp_path / "run"), int(data.test.sources[0])
    for alone in (paths[row], Image.open(paths[row]), [images[row]], data.test.inputs[:1]):
        assert chances(run.predict(alone)) == chances(run.predict(data.test[:1]))


def test_the_test_images_have_no_say_in_the_scale():
    images, splits = SETS["12 bits"][0].copy(), ["test"] * 2 + ["train"] * 16 + ["test"] * 2
    before = from_arrays(images, LABELS, splits=splits)
    images[0] += 20_000
    with pytest.warns(UserWarning, match="1 images lie outside"):
        after = from_arrays(images, LABELS, splits=splits)
    assert after.reading == before.reading and torch.equal(after.train.images, before.train.images)


def test_a_second_set_takes_the_scale_of_the_run_that_it_tests():
    images = SETS["12 bits"][0]
    run = tiny_run(from_arrays(images, LABELS), "erm", network="small-cnn", steps=1)
    dimmer = from_arrays(images // 4, LABELS)
    assert dimmer.as_in(run.result).test.inputs.mean() == pytest.approx(1 / 8, abs=0.01)
    assert from_arrays(images, LABELS, scale="0,8190").test.inputs.mean() == pytest.approx(1 / 4, abs=0.01)


def test_a_dim_set_of_fractions_stays_dim_for_a_run_on_bright_ones():
    run = tiny_run(from_arrays(SHARES, LABELS), "erm", network="small-cnn", steps=1)
    assert from_arrays(SHARES / 10, LABELS).as_in(run.result).test.inputs.mean() == pytest.approx(
        0.05, abs=0.01
    )


@pytest.mark.parametrize("stray", [0, 65535, -9999, 50_000, np.nan, -3.4e38])
def test_padding_and_stray_pixels_do_not_flatten_the_rest(stray):
    images = SETS["thermal"][0].astype(np.float32)
    images[:, 0, : 1 if stray == 50_000 else 16] = stray
    assert from_arrays(images, LABELS).reading.scale == pytest.approx((30000, 30900), abs=5)


def test_eight_bits_in_another_type_are_not_stretched():
    dull = (100 + 20 * SHARES).astype(np.uint8)
    for images in (dull / 255, dull.astype(np.float32), dull.astype(np.uint16), list(dull / 255)):
        assert from_arrays(images, LABELS).fingerprint() == from_arrays(dull, LABELS).fingerprint()


@pytest.mark.parametrize("as_floats", [False, True])
def test_a_run_on_eight_bits_does_not_guess_the_scale_of_twelve(tmp_path, as_floats):
    eight = (255 * SHARES).astype(np.uint8)
    run = tiny_run(
        from_arrays(eight / 255 if as_floats else eight, LABELS), "erm", network="small-cnn", steps=1
    )
    for given in (SETS["12 bits"][0], folder(tmp_path, SETS["12 bits"][0])):
        with pytest.raises(InputError, match="what is white"):
            run.predict(given)
    full = folder(tmp_path, eight.astype(np.uint16) * 257)
    assert np.array_equal(chances(run.predict(full)), chances(run.predict(eight)))


def deep_png(pixels):
    """Pillow cannot write 16-bit colour."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    ]
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def deep_tiff(pixels, compression):
    content = pixels.astype("<u2").tobytes()
    content = zlib.compress(content) if compression == 8 else content
    tags = {256: 16, 257: 16, 258: 16, 259: compression, 262: 2, 273: 110, 277: 3, 279: len(content)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + content


@pytest.mark.parametrize("encode", [deep_png, lambda x: deep_tiff(x, 1), lambda x: deep_tiff(x, 8)])
def test_twelve_bits_of_colour_are_not_black(tmp_path, encode):
    images = np.random.default_rng(0).integers(0, 4096, (20, 16, 16, 3), dtype=np.uint16)
    paths = [tmp_path / str(label) / f"{n:02}.png" for n, label in enumerate(LABELS)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encode(image))
    expected = from_arrays(images, LABELS)
    assert expected.train.inputs.mean() == pytest.approx(0.5, abs=0.02)
    for data in (data_prep.load(tmp_path, image_size=16), from_arrays(list(map(Image.open, paths)), LABELS)):
        assert data.fingerprint() == expected.fingerprint()


def test_a_fourth_band_is_transparency_only_where_that_is_clear(tmp_path):
    tiles = np.random.default_rng(0).integers(20, 100, (20, 16, 16, 4), dtype=np.uint8)
    folder(tmp_path, tiles)
    for load in (
        lambda: from_arrays(tiles, LABELS),
        lambda: from_dataset(list(zip(tiles / 255, LABELS, strict=True))),
        lambda: data_prep.load(tmp_path),
    ):
        with pytest.raises(InputError, match="fourth band"):
            load()
    tiles[..., 3] = 255
    assert from_arrays(tiles, LABELS).fingerprint() == from_arrays(tiles[..., :3], LABELS).fingerprint()
    tiles[:, :8, :, 3] = 0
    folder(tmp_path, tiles)
    assert data_prep.load(tmp_path, image_size=16).train.images[:, :, :8].min() == 255
