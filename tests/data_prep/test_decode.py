"""One picture in every mode, depth and orientation."""

import numpy as np
import pytest
from PIL import Image

from data_prep import decode
from data_prep.arrays import as_images

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("l.png", Image.fromarray(GREY)),
        ("p.gif", Image.fromarray(GREY).convert("P")),
        ("la.png", Image.fromarray(GREY).convert("LA")),
        ("rgba.png", Image.fromarray(GREY).convert("RGBA")),
        ("cmyk.tif", Image.fromarray(GREY).convert("RGB").convert("CMYK")),
        ("16.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("16.tif", Image.fromarray(GREY.astype(">u2") * np.array(257, ">u2"))),
        ("16.pgm", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("32.tif", Image.fromarray(GREY.astype(np.int32))),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255)),
        ("ink.png", Image.fromarray(np.stack([0 * GREY, 255 - GREY], 2))),  # black, ever more transparent
    ],
)
def test_every_mode_and_depth_gives_the_same_pixels(tmp_path, name, image):
    image.save(tmp_path / name)
    for reading in (decode.FIRST, decode.LATEST):
        assert np.array_equal(decode.decode(tmp_path / name, 16, reading=reading)[0], [GREY] * 3)


def test_a_palettes_transparent_colour_is_white(tmp_path):
    Image.new("P", (16, 16), 0).save(tmp_path / "a.png", transparency=0)
    assert decode.decode(str(tmp_path / "a.png"), 16)[0].min() == 255


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, np.fliplr),
        (3, lambda a: np.rot90(a, 2)),
        (4, np.flipud),
        (5, np.transpose),
        (6, np.rot90),
        (7, lambda a: np.rot90(a, 2).T),
        (8, lambda a: np.rot90(a, -1)),
    ],
)
def test_a_cameras_orientation_is_undone(tmp_path, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored(GREY)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(decode.decode(str(tmp_path / "a.png"), 16)[0][0], GREY)
    given = Image.open(tmp_path / "a.png")
    for image in (tmp_path / "a.png", given, given):
        assert np.array_equal(as_images([image], (3, 16, 16))[0, 0], GREY)


def test_damaged_metadata_does_not_spoil_the_pixels(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    for reading in (decode.FIRST, decode.LATEST):
        assert np.array_equal(decode.decode(tmp_path / "a.png", 16, reading=reading)[0][0], GREY)
