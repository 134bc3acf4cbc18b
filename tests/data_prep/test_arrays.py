"""Arrays give the pixels that their files would."""

import numpy as np
import pytest
import torch
from PIL import Image

from data_prep import InputError
from data_prep.arrays import as_images
from data_prep.decode import LATEST, decode

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 20, 30, 3), dtype=np.uint8)
FORMS = {
    "as it is": lambda x: x,
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "floats to 1": lambda x: x / 255,
    "floats to 255": lambda x: x.astype(np.float32),
    "half floats": lambda x: (x / 255).astype(np.float16),
    "integers": lambda x: x.astype(np.int64),
    "16 bits": lambda x: x.astype(np.uint16) * 257,
    "torch": lambda x: (torch.tensor(x).permute(0, 3, 1, 2) / 255).requires_grad_(),
    "a list": lambda x: list(x / 255),
    "nested lists": lambda x: x.tolist(),
    "no axis for grey": lambda x: x.squeeze(),
    "pillow": lambda x: [Image.fromarray(each.squeeze()) for each in x],
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_a_file_gives(tmp_path, form, channels):
    pixels, expected = PIXELS[..., :channels], []
    for image in pixels:
        Image.fromarray(image.squeeze()).save(tmp_path / "image.png")
        expected.append(decode(tmp_path / "image.png", 16, reading=LATEST)[0])
    assert np.array_equal(as_images(FORMS[form](pixels), (3, 16, 16)), expected)


def test_two_channels_are_kept_or_are_red_and_green():
    pixels = PIXELS[..., :2].transpose(0, 3, 1, 2)
    assert np.array_equal(as_images(pixels, (2, 20, 30)), pixels)
    assert np.array_equal(as_images(pixels, (3, 20, 30)), np.pad(pixels, ((0, 0), (0, 1), (0, 0), (0, 0))))


def test_a_dark_image_keeps_the_scale_of_its_batch_and_overshoot_is_cut():
    batch = np.stack([np.full((8, 8), 1.0), np.full((8, 8), 200.0)])
    assert as_images(batch, (3, 8, 8))[:, 0, 0, 0].tolist() == [1, 200]
    assert as_images(batch / 190 - 0.02, (3, 8, 8))[:, 0, 0, 0].tolist() == [0, 255]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (PIXELS / 127.5 - 1, "from -1 to 1.*normalised"),
        (PIXELS / 100, "normalised"),
        (np.full((2, 8, 8), np.nan), "nan"),
        (PIXELS[0], "Put a single image in a list"),
        (np.zeros((3, 8, 8)), "Put a single image in a list"),
        (np.zeros((5, 784)), r"got \(5, 784\)"),
        (np.zeros((5, 8, 8, 8)), "1 to 4 channels"),
        (["cat.png"], "no such file"),
        ([{}], "array of numbers"),
        (None, "NoneType"),
    ],
)
def test_what_is_no_batch_of_images_is_named(images, message):
    with pytest.raises(InputError, match=message):
        as_images(images, (3, 16, 16))
