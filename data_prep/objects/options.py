"""The recipe of the two object benchmarks, as options. The defaults follow Ahmed et al. (2021) and SFP."""

import re
from dataclasses import dataclass
from typing import Literal

from data_prep.bias import Ratios
from data_prep.mnist import PALETTES
from data_prep.support.errors import InputError
from data_prep.support.options import ImageCount, ImageSize, Options, Seed, Weight, option

CLASSES = ("boat", "airplane", "truck", "dog", "zebra", "horse", "bird", "train", "bus", "motorcycle")
SFP_CLASSES = (
    "person", "giraffe", "truck", "cup", "airplane", "horse", "elephant", "umbrella", "zebra", "train",
)  # fmt: skip
SCENES = (
    "beach", "canyon", "building_facade", "staircase", "desert/sand",
    "crevasse", "bamboo_forest", "forest/broadleaf", "ball_pit", "kasbah",
)  # fmt: skip
COLOURS = (0.75 * PALETTES["digit"]).round().byte()
MOST_CLASSES = 1000
BIAS = "Share of each domain given its class's background; the last is the test domain's"


@dataclass(frozen=True)
class ObjectOptions(Options):
    objects: Literal["coco", "stand-in"] = option("coco", "COCO's objects, or drawn ones that need no files")
    coco: str | None = option(None, "COCO's folder; if unset, $EVIL_DATA/coco or else a download")
    classes: tuple[str, ...] = option(CLASSES, "COCO's categories; `sfp` is the ten of SFP's code")
    bias: Ratios = option((0.8, 0.6, 0.0), BIAS)
    image_size: ImageSize = option(64, "Side of the square images")
    min_area: Weight = option(10000, "Objects with fewer pixels in their photo are left out")
    crop: bool = option(False, "Frame each object by itself, and use every one, not only a photo's largest")
    train_per_class: ImageCount = option(
        800, "The most training images of a class, over all training domains"
    )
    validation_per_class: ImageCount = option(100, "The most validation images of a class")
    test_per_class: ImageCount = option(100, "The most test images of a class")
    skip_unreadable: bool = option(False, "Leave out unreadable photos, and record them in each run")
    data_seed: Seed = option(0, "Seed of the splits and the backgrounds")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "classes", tuple(name.strip().lower() for name in self.classes))
        if self.classes == ("sfp",):
            if self.objects == "stand-in":
                raise InputError("classes=sfp needs objects=coco: only the default classes have stand-ins.")
            object.__setattr__(self, "classes", SFP_CLASSES)
        if not 2 <= len(self.classes) <= MOST_CLASSES:
            raise InputError(
                f"classes needs 2 to {MOST_CLASSES:,} of COCO's categories, as in classes=dog,horse."
            )
        _refuse_repeats("classes", self.classes)
        if self.objects == "stand-in" and self.coco is not None:
            raise InputError("coco names a folder of real objects, but objects is stand-in. Keep one.")
        self._check_backgrounds()

    @property
    def limits(self) -> dict[str, int]:
        return {
            "train": self.train_per_class,
            "validation": self.validation_per_class,
            "test": self.test_per_class,
        }

    def _check_backgrounds(self) -> None:
        if len(self.classes) > len(COLOURS):
            raise InputError(
                f"There are {len(COLOURS)} colours, so classes can name no more, but it names "
                f"{len(self.classes)}. scene-object takes any number."
            )


@dataclass(frozen=True)
class SceneOptions(ObjectOptions):
    bias: Ratios = option((0.9, 0.7, 0.0), BIAS)
    places: str | None = option(None, "Places365's folder; if unset, $EVIL_DATA/places365")
    scenes: tuple[str, ...] = option(SCENES, "The scene of each class, in the order of `classes`")

    def _check_backgrounds(self) -> None:
        scenes = SCENES[: len(self.classes)] if self.scenes == SCENES else tuple(map(scene_name, self.scenes))
        object.__setattr__(self, "scenes", scenes)
        if len(scenes) != len(self.classes):
            raise InputError(
                f"scenes needs one scene for each of the {len(self.classes)} classes "
                f"({', '.join(self.classes)}), but got {len(scenes)}."
            )
        _refuse_repeats("scenes", scenes)


def scene_name(spelling: str) -> str:
    """Returns one name for the ways in which Places365 writes a scene.

    >>> from data_prep.objects.options import scene_name
    >>> {scene_name(name) for name in ("/d/desert/sand", "desert-sand", "Desert/Sand")}
    {'desert/sand'}
    """
    name = spelling.strip(" /").lower().replace("-", "/").replace(" ", "_")
    return re.sub(r"^(.)/(?=\1)", "", name)


def _refuse_repeats(option_name: str, names: tuple[str, ...]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{option_name} names {name!r} twice. Each must be different.")
