"""What goes behind each object: a colour, or a picture of a scene of Places365 (Zhou et al., 2017)."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from data_prep.decode import SUFFIXES, decode
from data_prep.findings import Findings, Skipped
from data_prep.image_files import make_pictures
from data_prep.objects.options import COLOURS, scene_name
from data_prep.support.errors import InputError, file_errors, first_few, printable, unknown
from data_prep.support.files import data_folder, user_path

# What the publisher's archives unpack to, and what torchvision renames those to.
INNER_FOLDERS = (
    "data_256", "data_256_standard", "data_large", "data_large_standard",
    "places365_standard/train", "train",
)  # fmt: skip
ADVICE = (
    "Unpack train_256_places365standard.tar or places365standard_easyformat.tar, from places2.csail.mit.edu, "
    "into $EVIL_DATA/places365, or give places=DIR. Only the chosen scenes' folders are needed. "
    "objects=stand-in draws objects and scenes, and needs no files."
)
SPARE = 10  # pictures of a scene beyond those needed, in case some are unreadable or copies
Backgrounds = tuple[Tensor, list[str]]  # pixels of shape (n, 3, size, size), and the origin of each


class Places(NamedTuple):
    name: str  # of the folder that the user named
    root: Path
    pictures: dict[str, list[Path]]  # of each scene


def find_places(setting: str | Path | None, scenes: Sequence[str]) -> Places:
    folder = usual_folder() if setting is None else user_path(setting)
    if not folder.is_dir() and (data := data_folder()):
        folder = data / folder
    if not folder.is_dir():
        raise InputError(f"places is {str(setting)!r}, which is not a folder. {ADVICE}")
    root = next((folder / inner for inner in INNER_FOLDERS if (folder / inner).is_dir()), folder)
    pictures = {scene: _pictures_of(root, scene) for scene in scenes}
    if missing := [scene for scene in scenes if not pictures[scene]]:
        raise _missing_scene(root, missing[0])
    return Places(printable(folder.resolve().name), root, pictures)


@file_errors()
def usual_folder() -> Path:
    if data := data_folder():
        for name in ("places365", "Places365", "places", "places365_standard", *INNER_FOLDERS[:4]):
            if (data / name).is_dir():
                return data / name
    raise InputError(f"scene-object needs Places365, which is not downloaded automatically. {ADVICE}")


def _pictures_of(root: Path, scene: str) -> list[Path]:
    for folder in (root / scene[:1] / scene, root / scene.replace("/", "-"), root / scene):
        if folder.is_dir():
            files = (path for path in folder.iterdir() if not path.name.startswith("."))
            return sorted(path for path in files if path.suffix.lower() in SUFFIXES)
    return []


def _missing_scene(root: Path, scene: str) -> InputError:
    """Returns the error that lists the scenes there are. They lie at most three deep, as d/desert/sand."""
    folders = [folder for pattern in ("*/", "*/*/", "*/*/*/") for folder in root.glob(pattern)]
    names = {scene_name(folder.relative_to(root).as_posix()) for folder in folders}
    if not (available := [printable(name) for name in names if _pictures_of(root, name)]):
        return InputError(f"{root} has no scenes such as b/beach/ or train/beach/. {ADVICE}")
    return InputError(f"{root}: {unknown('scene', scene, available)} Name one for each class with scenes=.")


def colours_behind(attributes: Tensor, size: int) -> Backgrounds:
    pixels = COLOURS[attributes][:, :, None, None].expand(-1, -1, size, size)
    return pixels, [f"colour={colour}" for colour in attributes.tolist()]


def scenes_behind(
    places: Places, attributes: Tensor, splits: Tensor, size: int, seed: int, findings: Findings
) -> Backgrounds:
    """Returns a picture of its scene for each image. If there are too few, they repeat within a split."""
    generator = torch.Generator().manual_seed(seed)
    drawn: list[tuple[Path, int]] = []
    for scene, files in enumerate(places.pictures.values()):
        order = torch.randperm(len(files), generator=generator)[: int((attributes == scene).sum()) + SPARE]
        drawn += [(files[index], scene) for index in order.tolist()]
    jobs = [(path, size) for path, _ in drawn]
    pixels, decoded = make_pictures("Reading scenes", decode, jobs, (3, size, size))
    names = [printable(path.relative_to(places.root).as_posix()) for path, _ in drawn]
    pools: list[list[int]] = [[] for _ in places.pictures]
    findings.add(sorted(zip(names, decoded, strict=True)))
    seen = set()
    for row, ((_, scene), notes) in enumerate(zip(drawn, decoded, strict=True)):
        if notes.digest in seen:
            findings.skipped.append(Skipped(names[row], "a copy of another scene picture"))
        elif notes.digest:
            seen.add(notes.digest)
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
    """Returns a picture for each image. Each split goes round its own part of `pool`, sized by its need."""
    chosen, waiting = torch.empty_like(splits), len(splits)
    needs = Counter(splits.tolist()).most_common()
    while needs:
        split, need = needs.pop()  # the smallest first, so that rounding never leaves it without
        share = max(1, len(pool) * need // waiting)
        chosen[splits == split] = pool[torch.arange(need) % share]
        pool, waiting = pool[share:], waiting - need
    return chosen
