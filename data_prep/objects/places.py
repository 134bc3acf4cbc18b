"""Places365 (Zhou et al., 2017): finding the pictures of a scene, in either of its layouts."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from data_prep.findings import first_few
from data_prep.objects.options import scene_name
from data_prep.photos.decode import SUFFIXES
from data_prep.photos.names import printable
from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import data_folder, user_path

# What the publisher's archives unpack to, and what torchvision renames those to.
INNER_FOLDERS = (
    "data_256", "data_256_standard", "data_large", "data_large_standard",
    "places365_standard/train", "train",
)  # fmt: skip
# Spelling cannot tell that a coast is like a beach. MiniPlaces has these.
LOOKALIKES = {
    "beach": "coast",
    "building_facade": "skyscraper",
    "crevasse": "iceberg",
    "forest/broadleaf": "rainforest",
    "ball_pit": "candy_store",
    "kasbah": "monastery/outdoor",
}
MOST_LISTED = 40
ADVICE = (
    "Unpack train_256_places365standard.tar or places365standard_easyformat.tar, from places2.csail.mit.edu, "
    "into $EVIL_DATA/places365, or give places=DIR. Only the chosen scenes' folders are needed. "
    "objects=stand-in draws objects and scenes, and needs no files."
)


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
        raise _missing_scenes(root, missing, scenes)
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
            return sorted(folder / name for name in _listing(folder) if _is_picture(name))
    return []


def _listing(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]


def _is_picture(name: str) -> bool:
    return Path(name).suffix.lower() in SUFFIXES


def _available(root: Path, below: Path = Path()) -> list[str]:
    """Scenes are at most three folders deep, as in d/desert/sand."""
    names = _listing(root / below)
    if below.parts and any(map(_is_picture, names)):
        return [scene_name(below.as_posix())]
    inner = [below / name for name in names if len(below.parts) < 3 and (root / below / name).is_dir()]
    return [scene for folder in inner for scene in _available(root, folder)]


def _missing_scenes(root: Path, missing: Sequence[str], scenes: Sequence[str]) -> InputError:
    available = sorted(scene for scene in _available(root) if _pictures_of(root, scene))
    if not available:
        return InputError(f"{root} has no scenes such as b/beach/ or train/beach/. {ADVICE}")
    spare, lines, instead = [scene for scene in available if scene not in scenes], [], {}
    for scene in missing:
        alike = [LOOKALIKES[scene]] if LOOKALIKES.get(scene) in spare else []
        nearest = list(dict.fromkeys(alike + get_close_matches(scene, spare, cutoff=0.5)))
        lines.append(
            f"{scene}: " + (f"the nearest is {' or '.join(nearest)}" if nearest else "none is like it")
        )
        if nearest:
            instead[scene] = nearest[0]
            spare.remove(nearest[0])
    mend = "Name one for each class with scenes=a,b,..."
    if len(instead) == len(missing):
        mend = f"Try scenes={','.join(instead.get(scene, scene) for scene in scenes)}"
    return InputError(
        "\n  ".join([f"{root} has no pictures of these scenes:", *lines])
        + f"\nIt has: {printable(', '.join(first_few(available, MOST_LISTED)))}.\n{mend}"
    )
