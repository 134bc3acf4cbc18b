"""What goes behind each object: a colour, or a picture of a scene."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from data_prep.findings import Findings, Skipped
from data_prep.objects.options import COLOURS
from data_prep.objects.pixels import make_pictures
from data_prep.objects.places import Places
from data_prep.photos.decode import decode
from data_prep.photos.names import printable
from data_prep.photos.scan import Verdict, conversions, digest_of
from data_prep.support.errors import InputError

SPARE = 10  # pictures of a scene beyond those needed, in case some are unreadable or copies


class Backgrounds(NamedTuple):
    pixels: Tensor  # uint8, (n, 3, size, size)
    origins: list[str]
    findings: Findings


def colours(attributes: Tensor, size: int) -> Backgrounds:
    pixels = COLOURS[attributes][:, :, None, None].expand(-1, -1, size, size)
    return Backgrounds(pixels, [f"colour={colour}" for colour in attributes.tolist()], Findings())


def scenes(places: Places, attributes: Tensor, splits: Tensor, size: int, seed: int) -> Backgrounds:
    """A picture of its scene for each image. If there are too few, they repeat within a split."""
    generator = torch.Generator().manual_seed(seed)
    drawn: list[tuple[Path, int]] = []
    for scene, files in enumerate(places.pictures.values()):
        order = torch.randperm(len(files), generator=generator)[: int((attributes == scene).sum()) + SPARE]
        drawn += [(files[index], scene) for index in order.tolist()]
    pixels, verdicts = make_pictures(
        "Reading scenes", lambda path, _: _read(path, size), drawn, (3, size, size)
    )
    names = [printable(path.relative_to(places.root).as_posix()) for path, _ in drawn]
    pools: list[list[int]] = [[] for _ in places.pictures]
    seen, skipped, unreadable = set(), [], []
    for row, ((_, scene), verdict) in enumerate(zip(drawn, verdicts, strict=True)):
        if verdict.problem:
            unreadable.append(Skipped(names[row], verdict.problem))
        elif verdict.digest in seen:
            skipped.append(Skipped(names[row], "a copy of another scene picture"))
        else:
            seen.add(verdict.digest)
            pools[scene].append(row)

    chosen = torch.empty_like(attributes)
    for scene, (name, pool) in enumerate(zip(places.pictures, pools, strict=True)):
        if len(pool) < len(splits.unique()):
            damaged = "".join(f"\n  {item}: {reason}" for item, reason in sorted(unreadable))
            raise InputError(
                f"Each split needs a picture of its own of the scene {name}, but only {len(pool)} in "
                f"{places.root} are readable and different. Add some, or choose another scene.{damaged}"
            )
        chosen[attributes == scene] = _share_out(torch.tensor(pool), splits[attributes == scene])
    findings = Findings(skipped, sorted(unreadable), converted=conversions(verdicts))
    return Backgrounds(pixels[chosen], [f"scene={names[row]}" for row in chosen.tolist()], findings)


def _read(path: Path, size: int) -> tuple[np.ndarray, Verdict]:
    pixels, mode = decode(str(path), size)
    return pixels, Verdict(digest_of(pixels.tobytes()), mode)


def _share_out(pool: Tensor, splits: Tensor) -> Tensor:
    """Each split takes a part of `pool` in proportion to its need, and goes round that part."""
    chosen, waiting = torch.empty_like(splits), len(splits)
    needs = Counter(splits.tolist()).most_common()
    while needs:
        split, need = needs.pop()  # the smallest first, so that rounding never leaves it without
        share = max(1, len(pool) * need // waiting)
        chosen[splits == split] = pool[torch.arange(need) % share]
        pool, waiting = pool[share:], waiting - need
    return chosen
