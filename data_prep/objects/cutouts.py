"""From a photo and an annotation to a small picture with a mask."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image
from torch import Tensor

from data_prep.findings import Findings, Skipped
from data_prep.objects.annotations import Instance
from data_prep.objects.masks import draw_mask
from data_prep.objects.pixels import make_pictures
from data_prep.photos.decode import UnreadableImageError, open_rgb
from data_prep.photos.names import printable
from data_prep.photos.scan import Verdict, conversions, digest_of

MARGIN = 0.05  # on each side of a cropped object, as a share of its longer side
# What takes an upright picture back to its stored pixels, for each EXIF orientation.
TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


class Cutouts(NamedTuple):
    pixels: Tensor  # uint8, (n, 4, size, size): the photo's three channels, and the mask
    fit: list[bool]  # which of them can be used
    findings: Findings


def cut(path: Path, instance: Instance, size: int, crop: bool) -> tuple[np.ndarray, Verdict]:
    """The whole photo squeezed to a square or, with `crop`, a square around the object."""
    photo, mode = _open_as_stored(path)
    if photo.size != (instance.width, instance.height):
        raise UnreadableImageError(
            f"it is {photo.width} x {photo.height}, but was annotated at {instance.width} x {instance.height}"
        )
    assert instance.outline is not None
    verdict = Verdict(digest_of(photo.tobytes()), mode)
    mask = Image.fromarray(draw_mask(instance.outline, instance.height, instance.width)).convert("L")
    if crop and (box := mask.getbbox()):
        photo, mask = photo.crop(_square_around(*box)), mask.crop(_square_around(*box))
    layers = [np.asarray(layer.resize((size, size), Image.Resampling.BILINEAR)) for layer in (photo, mask)]
    return np.dstack(layers).transpose(2, 0, 1), verdict


def cut_all(instances: Sequence[Instance], paths: Mapping[str, Path], size: int, crop: bool) -> Cutouts:
    pixels, verdicts = make_pictures(
        "Cutting out objects",
        lambda path, instance: cut(path, instance, size, crop),
        [(paths[instance.photo], instance) for instance in instances],
        (4, size, size),
        crop,
    )
    visible = pixels[:, 3].flatten(1).any(dim=1).tolist()
    first_with: dict[str, str] = {}
    fit, skipped = [], []
    for instance, verdict, shows in zip(instances, verdicts, visible, strict=True):
        is_copy = first_with.setdefault(verdict.digest, instance.photo) != instance.photo
        if not verdict.problem and (is_copy or not shows):
            skipped.append(
                Skipped(instance.origin, "in a copy of another photo" if shows else "an empty mask")
            )
        fit.append(bool(shows) and not is_copy)
    by_photo = {instance.photo: verdict for instance, verdict in zip(instances, verdicts, strict=True)}
    unreadable = [Skipped(printable(photo), each.problem) for photo, each in by_photo.items() if each.problem]
    return Cutouts(
        pixels, fit, Findings(skipped, sorted(unreadable), converted=conversions(by_photo.values()))
    )


def _open_as_stored(path: Path) -> tuple[Image.Image, str]:
    """COCO's masks were drawn on the stored pixels, whichever way up the camera was."""
    upright, mode = open_rgb(path)
    with Image.open(path) as file:
        turn = TO_STORED.get(file.getexif().get(ExifTags.Base.Orientation, 1))
    return upright if turn is None else upright.transpose(turn), mode


def _square_around(left: int, top: int, right: int, bottom: int) -> tuple[int, int, int, int]:
    side = round((1 + 2 * MARGIN) * max(right - left, bottom - top))
    left, top = (left + right - side) // 2, (top + bottom - side) // 2
    return left, top, left + side, top + side
