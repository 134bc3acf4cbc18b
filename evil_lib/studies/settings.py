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
    "rotated": ROTATED,
    **{f"rotated, {name}": ROTATED.changed(network=name, width=2) for name in ("wrn-20", "wrn-32")},
    "colored": Setting("colored-mnist", {}, {"batch_size": 16}),
    "full-colored digits": coloured("digit", 1.0, 0.9).changed(batch_size=32),
    "full-colored backgrounds": coloured("background", 0.8, 0.6).changed(batch_size=32),
    "full-colored backgrounds, unbiased": coloured("background", 0.0, 0.0).changed(batch_size=32),
    "objects on colours": objects("colored-object", 0.8, 0.6),
    "objects on scenes": objects("scene-object", 0.9, 0.7),
    "PACS": Setting("pacs", {"test_domain": "cartoon", "image_size": 64}, {"steps": 300}),
}


def find_setting(name: str) -> Setting:
    """A name that ends in ", tuning" has other splits and colours, and none of MNIST's test digits."""
    setting = SETTINGS[name.removesuffix(TUNING)]
    if not name.endswith(TUNING):
        return setting
    return setting._replace(data={**setting.data, "data_seed": 100, "test_on": "validation"})
