"""The data of the studies, with the options that every method gets there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

SMALL, MIDDLE, PAPERS_OWN = range(3)  # scales


@dataclass(frozen=True, eq=False)
class Setting:
    """A dataset with its options. Records are stored under `name`, so a name must never change."""

    name: str
    dataset: str
    data: Mapping[str, Any] = field(default_factory=dict)  # for `data_prep.load`
    options: Mapping[str, Any] = field(default_factory=dict)  # for every run
    column: str = ""  # the nearest column of the paper's table
    scale: int = SMALL
    label: str = ""  # what tables call it, if not by its name
    for_evil: Mapping[str, Any] = field(default_factory=dict)  # further options of EVIL
    on_gpu: Mapping[str, Any] = field(default_factory=lambda: {"graph": True})  # further options, for speed
    domains: Sequence[str] = ()  # each of which is left out in turn
    by_seed: Mapping[int, Setting] = field(default_factory=dict)  # if each seed has its own data
    variant_of: Setting | None = None

    @property
    def benchmark(self) -> Setting:
        """The setting of which this is a variant, or else itself."""
        return self.variant_of or self

    def variant(self, words: str, data: Mapping[str, Any] = {}, **options: Any) -> Setting:
        """Returns this setting with those changes, and with the words added to its name."""
        return replace(
            self,
            name=f"{self.name}, {words}",
            data={**self.data, **data},
            options={**self.options, **options},
            label="",
            domains=(),
            variant_of=self.benchmark,
        )

    def without(self, domain: str) -> Setting:
        """Returns the fold that is tested on that domain."""
        return self.variant(domain, {"test_domain": domain})

    def folds(self, seed: int) -> list[Setting]:
        """Returns the settings on which that seed is run."""
        return [self.without(domain) for domain in self.domains] or [self.by_seed.get(seed, self)]

    def development(self) -> Setting:
        """Returns the variant for tuning, which has other splits and is tested on validation digits or 0°."""
        test = {"test_domain": "0"} if self.dataset == "rotated-mnist" else {"test_on": "validation"}
        return replace(self.variant("tuning", {"data_seed": 100, **test}), label=self.name)


def coloured(name: str, paint: str, bias: tuple[float, float], **fields: Any) -> Setting:
    return Setting(name, "full-colored-mnist", {"paint": paint, "bias": (*bias, 0.0)}, **fields)


NO_BIAS = {"bias": (0.0, 0.0, 0.0)}

# The library's default scale.
MILD = coloured("background 0.8, 0.6", "background", (0.8, 0.6))
STRONG = coloured("digit 1.0, 0.9", "digit", (1.0, 0.9))
EXTREME = coloured("digit 0.99, 0.99", "digit", (0.99, 0.99))
UNBIASED_BACKGROUNDS = coloured("background unbiased", "background", (0.0, 0.0))
UNBIASED_DIGITS = coloured("digit unbiased", "digit", (0.0, 0.0))

# The papers' benchmarks at a small scale, with about 64 images a step. COLORED has the 16 a domain of EVIL's
# code. EVIL's paper has no full-colored MNIST, so its average stands in.
ROTATED = Setting("rotated", "rotated-mnist", options={"batch_size": 13}, column="RMNIST")
COLORED = Setting("colored", "colored-mnist", options={"batch_size": 16}, column="CMNIST")
DIGITS = replace(STRONG, name="full-colored digits", options={"batch_size": 32}, column="Average")
BACKGROUNDS = replace(
    MILD, name="full-colored backgrounds", options={"batch_size": 32}, column="Full-colored-mnist"
)
WIDE_RESNETS = [
    replace(ROTATED.variant(name, network=name, width=2), column=name) for name in ("wrn-20", "wrn-32")
]
SWAP_OFTEN = {"swap_every": 0.06}  # as on a network that is not pretrained
PACS = Setting(
    "PACS", "pacs", {"test_domain": "cartoon", "image_size": 64}, {"steps": 300}, "PACS", for_evil=SWAP_OFTEN
)
# For a small copy of COCO and MiniPlaces; docs/objects.md says which.
FEW_OBJECTS: dict[str, Any] = {"min_area": 1024, "crop": True}
PLACES = ("coast", "canyon", "skyscraper", "staircase", "desert/sand", "iceberg", "bamboo_forest")
FEW_PLACES = {"places": "miniplaces", "scenes": (*PLACES, "rainforest", "candy_store", "monastery/outdoor")}
ON_COLOURS = FEW_OBJECTS | {"bias": (0.8, 0.6, 0.0)}
ON_SCENES = FEW_OBJECTS | FEW_PLACES | {"bias": (0.9, 0.7, 0.0)}
OBJECTS = [
    Setting("objects on colours", "colored-object", ON_COLOURS, {"steps": 300}, "Colored-object"),
    Setting("objects on scenes", "scene-object", ON_SCENES, {"steps": 300}, "Scene-object"),
]
MNIST_BENCHMARKS = [ROTATED, COLORED, DIGITS]
EVIL_BENCHMARKS, SFP_BENCHMARKS = [*MNIST_BENCHMARKS, PACS], [BACKGROUNDS, *OBJECTS]
UNBIASED = {setting: setting.variant("unbiased", NO_BIAS) for setting in SFP_BENCHMARKS}

# The points of the map of gain over ERM: two benchmarks, and changes to each.
GLOBAL_MEAN: dict[str, Any] = {"network": "domainbed-cnn", "width": 4}
EXTREME_DIGITS = DIGITS.variant("bias 0.99", EXTREME.data)
REGIMES = [
    DIGITS,
    DIGITS.variant("width 4", width=4),
    DIGITS.variant("width 32", width=32),
    DIGITS.variant("4,000 images", {"samples": 2000}),
    DIGITS.variant("600 images", {"samples": 300}),
    DIGITS.variant("20% wrong labels", {"label_noise": 0.2}),
    DIGITS.variant("4,000 images, 20% wrong", {"samples": 2000, "label_noise": 0.2}),
    DIGITS.variant("250 steps", steps=250),
    DIGITS.variant("3,000 steps", steps=3000),
    DIGITS.variant("bias 0.8, 0.6", {"bias": (0.8, 0.6, 0.0)}),
    EXTREME_DIGITS,
    DIGITS.variant("SGD", optimizer="sgd", lr=0.03),
    DIGITS.variant("global mean", **GLOBAL_MEAN),
    replace(DIGITS.variant("pretrained", network="resnet18", lr=0.001, steps=200), for_evil=SWAP_OFTEN),
    ROTATED,
    ROTATED.variant("3,300 images", {"digits": "sample"}),
    ROTATED.variant("3,300 images, width 32", {"digits": "sample"}, width=32),
    ROTATED.variant("global mean", **GLOBAL_MEAN),
]

# In float32, because a CPU without bf16 instructions could not add to its records.
PACS_18 = Setting(
    "PACS with ResNet-18",
    "pacs",
    {"image_size": 64},
    {"network": "resnet18.tv_in1k", "steps": 1000, "batch_size": 8, "log_every": 250},
    column="PACS",
    scale=MIDDLE,
    label="PACS",
    domains=("art_painting", "cartoon", "photo", "sketch"),
)

# The papers' own networks and lengths. What a paper leaves open is as in its released code.
HALF_PRECISION = {"graph": True, "precision": "bf16"}
EVIL_RECIPE: dict[str, Any] = {"steps": 5000, "batch_size": 16, "schedule": "constant", "log_every": 500}
EVIL_ON_MNIST = EVIL_RECIPE | {"network": "domainbed-cnn", "lr": 0.001}
SFP_RECIPE: dict[str, Any] = {"network": "sfp-vgg", "steps": 360, "batch_size": 5000, "log_every": 36}
# SFP's main script has a weight decay of 0.2, under which ERM hardly learns. Its other scripts have this one.
SFP_RECIPE |= {"optimizer": "sgd", "lr": 0.01, "weight_decay": 0.002, "clip": 1}
SFP_RECIPE |= {"schedule": "step", "lr_drops": (1 / 3, 1 / 2), "lr_factor": 0.25}
PACS_50 = replace(
    PACS_18,
    name="PACS with ResNet-50",
    data={"image_size": 224},
    options=EVIL_RECIPE | {"network": "resnet50.tv_in1k", "lr": 5e-5},
    scale=PAPERS_OWN,
    on_gpu=HALF_PRECISION,
)
ANGLES = ("0", "15", "30", "45", "60", "75")
FULL_ROTATED = replace(ROTATED, name="Rotated MNIST", options=EVIL_ON_MNIST, scale=PAPERS_OWN, domains=ANGLES)
FULL_COLORED = replace(COLORED, name="Colored MNIST", options=EVIL_ON_MNIST, scale=PAPERS_OWN)
FULL_BACKGROUNDS = replace(
    BACKGROUNDS, name="Full-colored MNIST", options=SFP_RECIPE, scale=PAPERS_OWN, on_gpu=HALF_PRECISION
)
# It is never trained: claim E7 only counts the operations of this network on images of this size.
COUNTED = Setting(
    "ResNet-50 at 224 px", "", {"image_shape": (3, 224, 224), "classes": 7}, {"network": "resnet50"}
)

# Shortcuts in photographs.
FINE_TUNED = {"network": "resnet18.tv_in1k", "steps": 300, "batch_size": 16, "precision": "bf16"}
STYLE = Setting(
    "style bias", "style-bias", {"lifelike": "dog,horse", "drawn": "elephant,giraffe"}, FINE_TUNED
)
UNBIASED_STYLE = STYLE.variant("unbiased", NO_BIAS)
OTHER_PAIRINGS = {
    100: STYLE.variant(
        "development 1", {"lifelike": "dog,elephant", "drawn": "giraffe,horse", "data_seed": 100}
    ),
    101: STYLE.variant(
        "development 2", {"lifelike": "dog,giraffe", "drawn": "elephant,horse", "data_seed": 101}
    ),
}
STYLE_DEVELOPMENT = replace(STYLE, by_seed=OTHER_PAIRINGS)
# A test has only some eighty objects, so each seed has its own split of them.
SCENES = Setting("Scene-object", "scene-object", ON_SCENES, FINE_TUNED)
SPLITS = {seed: SCENES.variant(f"split {seed}", {"data_seed": seed}) for seed in (*range(5), 100)}
SCENES = replace(SCENES, by_seed=SPLITS)
BAR = Setting("BAR", "bar", options=FINE_TUNED | {"batch_size": 32})
