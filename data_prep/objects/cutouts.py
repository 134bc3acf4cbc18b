"""From a photo and an annotation to a small picture with a mask."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from data_prep.findings import Findings, Skipped, Verdict
from data_prep.objects.annotations import Instance
from data_prep.objects.cache import make_pictures
from data_prep.objects.masks import draw_mask
from data_prep.photos.decode import UnreadableImageError, open_rgb
from data_prep.photos.names import printable
from data_prep.photos.shards import digest_of

MARGIN = 0.05  # on each side of a cropped object, as a share of its longer side


def cut(path: Path, instance: Instance, size: int, crop: bool) -> tuple[np.ndarray, Verdict]:
    """The whole photo squeezed to a square or, with `crop`, a square around the object."""
    photo, verdict = open_rgb(path, upright=False)  # COCO's masks were drawn on the stored pixels
    if photo.size != (instance.width, instance.height):
        raise UnreadableImageError(
            f"it is {photo.width} x {photo.height}, but was annotated at {instance.width} x {instance.height}"
        )
    assert instance.outline is not None
    verdict = verdict._replace(digest=digest_of(photo.tobytes()))
    mask = Image.fromarray(draw_mask(instance.outline, instance.height, instance.width)).convert("L")
    if crop and (box := mask.getbbox()):
        photo, mask = photo.crop(_square_around(*box)), mask.crop(_square_around(*box))
    layers = [np.asarray(layer.resize((size, size), Image.Resampling.BILINEAR)) for layer in (photo, mask)]
    return np.dstack(layers).transpose(2, 0, 1), verdict


def cut_all(
    instances: Sequence[Instance], paths: Mapping[str, Path], size: int, crop: bool, findings: Findings
) -> tuple[Tensor, list[bool]]:
    """Pixels of shape (n, 4, size, size), whose last channel is the mask; and which of them can be used."""
    jobs = [(paths[instance.photo], instance, size, crop) for instance in instances]
    pixels, verdicts = make_pictures("Cutting out objects", cut, jobs, (4, size, size))
    visible = pixels[:, 3].flatten(1).any(dim=1).tolist()
    first_with: dict[str, str] = {}
    fit, by_photo = [], {}
    for instance, verdict, shows in zip(instances, verdicts, visible, strict=True):
        by_photo[printable(instance.photo)] = verdict
        is_copy = first_with.setdefault(verdict.digest, instance.photo) != instance.photo
        if not verdict.problem and (is_copy or not shows):
            reason = "in a copy of another photo" if shows else "an empty mask"
            findings.skipped.append(Skipped(instance.origin, reason))
        fit.append(bool(shows) and not is_copy)
    findings.add(sorted(by_photo.items()))
    return pixels, fit


def _square_around(left: int, top: int, right: int, bottom: int) -> tuple[int, int, int, int]:
    side = round((1 + 2 * MARGIN) * max(right - left, bottom - top))
    left, top = (left + right - side) // 2, (top + bottom - side) // 2
    return left, top, left + side, top + side
