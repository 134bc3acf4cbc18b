"""What goes behind each object: a colour, or a picture of a scene."""

from collections import Counter
from pathlib import Path

import torch
from torch import Tensor

from data_prep.findings import Findings, Skipped, first_few
from data_prep.objects.cache import make_pictures
from data_prep.objects.options import COLOURS
from data_prep.objects.places import Places
from data_prep.photos.decode import decode
from data_prep.photos.names import printable
from data_prep.support.errors import InputError

SPARE = 10  # pictures of a scene beyond those needed, in case some are unreadable or copies
Backgrounds = tuple[Tensor, list[str]]  # pixels of shape (n, 3, size, size), and the origin of each


def colours(attributes: Tensor, size: int) -> Backgrounds:
    pixels = COLOURS[attributes][:, :, None, None].expand(-1, -1, size, size)
    return pixels, [f"colour={colour}" for colour in attributes.tolist()]


def scenes(
    places: Places, attributes: Tensor, splits: Tensor, size: int, seed: int, findings: Findings
) -> Backgrounds:
    """A picture of its scene for each image. If there are too few, they repeat within a split."""
    generator = torch.Generator().manual_seed(seed)
    drawn: list[tuple[Path, int]] = []
    for scene, files in enumerate(places.pictures.values()):
        order = torch.randperm(len(files), generator=generator)[: int((attributes == scene).sum()) + SPARE]
        drawn += [(files[index], scene) for index in order.tolist()]
    jobs = [(path, size) for path, _ in drawn]
    pixels, verdicts = make_pictures("Reading scenes", decode, jobs, (3, size, size))
    names = [printable(path.relative_to(places.root).as_posix()) for path, _ in drawn]
    pools: list[list[int]] = [[] for _ in places.pictures]
    findings.add(sorted(zip(names, verdicts, strict=True)))
    seen = set()
    for row, ((_, scene), verdict) in enumerate(zip(drawn, verdicts, strict=True)):
        if verdict.digest in seen:
            findings.skipped.append(Skipped(names[row], "a copy of another scene picture"))
        elif verdict.digest:
            seen.add(verdict.digest)
            pools[scene].append(row)

    chosen = torch.empty_like(attributes)
    for scene, (name, pool) in enumerate(zip(places.pictures, pools, strict=True)):
        if len(pool) < len(splits.unique()):
            damaged = "".join(f"\n  {line}" for line in first_few(findings.unreadable))
            raise InputError(
                f"Each split needs a picture of its own of the scene {name}, but only {len(pool)} in "
                f"{places.root} are readable and different. Add some, or choose another scene.{damaged}"
            )
        chosen[attributes == scene] = _share_out(torch.tensor(pool), splits[attributes == scene])
    return pixels[chosen], [f"scene={names[row]}" for row in chosen.tolist()]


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
