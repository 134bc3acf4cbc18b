"""The data of the studies, by name, with the options that every method gets there."""

from collections.abc import Mapping
from typing import Any, NamedTuple

TUNING = ", tuning"


class Setting(NamedTuple):
    dataset: str
    data: Mapping[str, Any]
    options: Mapping[str, Any] = {}

    def changed(self, data: Mapping[str, Any] = {}, **options: Any) -> "Setting":
        return Setting(self.dataset, {**self.data, **data}, {**self.options, **options})


def coloured(paint: str, *bias: float, **data: Any) -> Setting:
    return Setting("full-colored-mnist", {"paint": paint, "bias": (*bias, 0.0), **data})


def objects(dataset: str, *bias: float) -> Setting:
    """For a small copy of COCO and MiniPlaces; docs/objects.md says which."""
    data: dict[str, Any] = {"min_area": 1024, "crop": True, "bias": (*bias, 0.0)}
    if dataset == "scene-object":
        scenes = "coast canyon skyscraper staircase desert/sand iceberg bamboo_forest rainforest"
        data |= {"places": "miniplaces", "scenes": (*scenes.split(), "candy_store", "monastery/outdoor")}
    return Setting(dataset, data, {"steps": 300})


ROTATED = Setting("rotated-mnist", {}, {"batch_size": 13})
DIGITS = coloured("digit", 1.0, 0.9).changed(batch_size=32)
GLOBAL_MEAN: dict[str, Any] = {"network": "domainbed-cnn", "width": 4}
PRETRAINED: dict[str, Any] = {"network": "resnet18", "lr": 0.001, "steps": 200}
# The points of the map of gain over ERM: two benchmarks, and changes to each.
REGIMES = {
    "full-colored digits": DIGITS,
    "full-colored digits, width 4": DIGITS.changed(width=4),
    "full-colored digits, width 32": DIGITS.changed(width=32),
    "full-colored digits, 4,000 images": DIGITS.changed({"samples": 2000}),
    "full-colored digits, 600 images": DIGITS.changed({"samples": 300}),
    "full-colored digits, 20% wrong labels": DIGITS.changed({"label_noise": 0.2}),
    "full-colored digits, 4,000 images, 20% wrong": DIGITS.changed({"samples": 2000, "label_noise": 0.2}),
    "full-colored digits, 250 steps": DIGITS.changed(steps=250),
    "full-colored digits, 3,000 steps": DIGITS.changed(steps=3000),
    "full-colored digits, bias 0.8, 0.6": DIGITS.changed({"bias": (0.8, 0.6, 0.0)}),
    "full-colored digits, bias 0.99": DIGITS.changed({"bias": (0.99, 0.99, 0.0)}),
    "full-colored digits, SGD": DIGITS.changed(optimizer="sgd", lr=0.03),
    "full-colored digits, global mean": DIGITS.changed(**GLOBAL_MEAN),
    "full-colored digits, pretrained": DIGITS.changed(**PRETRAINED),
    "rotated": ROTATED,
    "rotated, 3,300 images": ROTATED.changed({"digits": "sample"}),
    "rotated, 3,300 images, width 32": ROTATED.changed({"digits": "sample"}, width=32),
    "rotated, global mean": ROTATED.changed(**GLOBAL_MEAN),
}
SETTINGS = {
    "background 0.8, 0.6": coloured("background", 0.8, 0.6),
    "background unbiased": coloured("background", 0.0, 0.0),
    "digit 1.0, 0.9": coloured("digit", 1.0, 0.9),
    "digit 0.99, 0.99": coloured("digit", 0.99, 0.99),
    "digit unbiased": coloured("digit", 0.0, 0.0),
    "digit 1.0, 0.9, noisy": coloured("digit", 1.0, 0.9, label_noise=0.1),
    "digit unbiased, noisy": coloured("digit", 0.0, 0.0, label_noise=0.1),
    "background 0.8, 0.6, noisy": coloured("background", 0.8, 0.6, label_noise=0.1),
    "digit 1.0, 0.9, few": coloured("digit", 1.0, 0.9, samples=2000),
    "digit unbiased, few": coloured("digit", 0.0, 0.0, samples=2000),
    # The papers' grids take about 64 images a step. `colored` has the 16 a domain of EVIL's code.
    **REGIMES,
    **{f"rotated, {name}": ROTATED.changed(network=name, width=2) for name in ("wrn-20", "wrn-32")},
    "colored": Setting("colored-mnist", {}, {"batch_size": 16}),
    "full-colored backgrounds": coloured("background", 0.8, 0.6).changed(batch_size=32),
    "full-colored backgrounds, unbiased": coloured("background", 0.0, 0.0).changed(batch_size=32),
    "objects on colours": objects("colored-object", 0.8, 0.6),
    "objects on scenes": objects("scene-object", 0.9, 0.7),
    "objects on colours, unbiased": objects("colored-object", 0.0, 0.0),
    "objects on scenes, unbiased": objects("scene-object", 0.0, 0.0),
    "PACS": Setting("pacs", {"test_domain": "cartoon", "image_size": 64}, {"steps": 300}),
}


def benchmark_of(setting: str) -> str:
    """What follows a comma names a variant."""
    return setting.partition(",")[0]


def find_setting(name: str) -> Setting:
    """A name that ends in ", tuning" has other splits, and another test: the validation digits, or 0°."""
    setting = SETTINGS[name.removesuffix(TUNING)]
    if not name.endswith(TUNING):
        return setting
    test = {"test_domain": "0"} if setting.dataset == "rotated-mnist" else {"test_on": "validation"}
    return setting.changed({"data_seed": 100, **test})
