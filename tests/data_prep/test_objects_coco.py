"""Masks and cut-outs, against slow and obvious references."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from data_prep.decode import UnreadableImageError
from data_prep.objects.build import paste
from data_prep.objects.coco import Instance, cut, draw_mask, usable_polygons

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")
HEIGHT, WIDTH = 24, 32
TRIANGLE = [2.0, 2.0, 20.0, 3.0, 8.0, 18.0]


def mask_of(segmentation):
    return draw_mask(usable_polygons(segmentation, HEIGHT, WIDTH), HEIGHT, WIDTH)


def edges(polygon):
    corners = list(zip(polygon[::2], polygon[1::2], strict=True))
    return zip(corners, corners[1:] + corners[:1], strict=True)


def inside(x, y, polygon):
    """Whether a ray to the right crosses an odd number of edges."""
    crossings = [a + (y - b) * (c - a) / (d - b) for (a, b), (c, d) in edges(polygon) if (b > y) != (d > y)]
    return sum(crossing > x for crossing in crossings) % 2 == 1


def distance(x, y, polygon):
    ends = [(complex(a - x, b - y), complex(c - x, d - y)) for (a, b), (c, d) in edges(polygon)]
    return min(abs(p + (q - p) * min(1, max(0, (p / (p - q)).real))) for p, q in ends)


@pytest.mark.parametrize("seed", range(5))
def test_polygons_cover_the_pixels_whose_centres_they_hold(seed):
    polygons = np.random.default_rng(seed).uniform(-3, (WIDTH, HEIGHT), (2, 5, 2)).reshape(2, 10).tolist()
    mask, decided = mask_of(polygons), 0
    for y, x in np.ndindex(HEIGHT, WIDTH):
        # pycocotools rounds to fifths of a pixel, so a centre on an edge may fall either way.
        if all(distance(x + 0.5, y + 0.5, polygon) > 0.4 for polygon in polygons):
            decided += 1
            assert mask[y, x] == any(inside(x + 0.5, y + 0.5, polygon) for polygon in polygons)
    assert mask.any() and decided > 0.7 * mask.size


@pytest.mark.parametrize(
    "segmentation",
    [
        None,
        [],
        [[1, 1, 9, 9]],
        [[1, 1, 5, 5, 9, 9]],
        [[1, 1, 9, 1, 9, 9, 4]],
        [[1, 1, 9, 1, 9, float("nan")]],
        [[1, 1, 9, 1, 9, 1e12]],
        TRIANGLE,
        {"size": [HEIGHT, WIDTH], "counts": [0, HEIGHT * WIDTH]},
    ],
)
def test_a_degenerate_outline_is_refused(segmentation):
    assert usable_polygons(segmentation, HEIGHT, WIDTH) == []


def test_a_two_point_part_does_not_spoil_the_rest():
    assert np.array_equal(mask_of([[1, 1, 30, 20], TRIANGLE]), mask_of([TRIANGLE]))


def white_step(path, mode="RGB", orientation=1):
    """A black photo with a white step in one corner, and the step's annotation."""
    photo, exif = Image.new("RGB", (WIDTH, HEIGHT)), Image.Exif()
    photo.paste("white", (0, 8, 16, 16))
    photo.paste("white", (0, 0, 8, 8))
    exif[ExifTags.Base.Orientation] = orientation
    photo.convert(mode).save(path, quality=100, exif=exif)
    outline = [[0, 0, 8, 0, 8, 8, 16, 8, 16, 16, 0, 16]]
    return Instance(path.name, 1, 1, 0, HEIGHT, WIDTH, 192, False, outline)


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize(("mode", "orientation"), [("L", 1), ("CMYK", 1), *(("RGB", n) for n in range(1, 9))])
def test_the_mask_lies_on_the_object_in_any_mode_and_orientation(tmp_path, mode, orientation, crop):
    pixels, notes = cut(tmp_path / "a.jpg", white_step(tmp_path / "a.jpg", mode, orientation), 16, crop)
    assert notes.mode == mode
    assert pixels[3].max() == 255
    assert np.abs(pixels[:3].astype(int) - pixels[3]).max() <= 3


def test_cropping_centres_the_object_and_keeps_its_proportions(tmp_path):
    instance = white_step(tmp_path / "a.jpg")._replace(outline=[[2, 4, 22, 4, 22, 14, 2, 14]])
    expected = np.zeros((22, 22), np.uint8)
    expected[6:16, 1:21] = 255
    assert np.array_equal(cut(tmp_path / "a.jpg", instance, 22, crop=True)[0][3], expected)


def test_a_resized_photo_is_not_cut_with_its_old_mask(tmp_path):
    with pytest.raises(UnreadableImageError, match="32 x 24, but was annotated at 64 x 24"):
        cut(tmp_path / "a.jpg", white_step(tmp_path / "a.jpg")._replace(width=64), 16, crop=False)


def test_pasting_blends_by_the_mask():
    cutout = torch.tensor([[200] * 3] * 3 + [[0, 51, 255]], dtype=torch.uint8)[None, :, None]
    pasted = paste(cutout, torch.full((1, 3, 1, 3), 100, dtype=torch.uint8))
    assert pasted[0, :, 0].tolist() == [[100, 120, 200]] * 3
