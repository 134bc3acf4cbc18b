"""The data of the studies, by name, with the options that every method gets there."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

TUNING = ", tuning"
SMALL, MIDDLE, PAPERS_OWN = range(3)  # scales
GRAPH: dict[str, Any] = {"graph": True}
HALF_PRECISION = GRAPH | {"precision": "bf16"}


class Setting(NamedTuple):
    dataset: str
    data: Mapping[str, Any]
    options: Mapping[str, Any] = {}
    on_gpu: Mapping[str, Any] = GRAPH  # further options there, for speed
    scale: int = SMALL
    for_evil: Mapping[str, Any] = {}

    def changed(self, data: Mapping[str, Any] = {}, **options: Any) -> "Setting":
        return self._replace(data={**self.data, **data}, options={**self.options, **options})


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
OFTEN = {"swap_every": 0.06}  # as on a network that is not pretrained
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
    "full-colored digits, pretrained": DIGITS.changed(**PRETRAINED)._replace(for_evil=OFTEN),
    "rotated": ROTATED,
    "rotated, 3,300 images": ROTATED.changed({"digits": "sample"}),
    "rotated, 3,300 images, width 32": ROTATED.changed({"digits": "sample"}, width=32),
    "rotated, global mean": ROTATED.changed(**GLOBAL_MEAN),
}
# The papers' own networks and lengths. What a paper leaves open is as in its released code.
EVIL_RECIPE: dict[str, Any] = {"steps": 5000, "batch_size": 16, "schedule": "constant", "log_every": 500}
EVIL_ON_MNIST = EVIL_RECIPE | {"network": "domainbed-cnn", "lr": 0.001}
EVIL_ON_PACS = EVIL_RECIPE | {"network": "resnet50.tv_in1k", "lr": 5e-5}
SFP_RECIPE: dict[str, Any] = {"network": "sfp-vgg", "steps": 360, "batch_size": 5000, "log_every": 36}
# SFP's main script has a weight decay of 0.2, under which ERM hardly learns. Its other scripts have this one.
SFP_RECIPE |= {"optimizer": "sgd", "lr": 0.01, "weight_decay": 0.002, "clip": 1}
SFP_RECIPE |= {"schedule": "step", "lr_drops": (1 / 3, 1 / 2), "lr_factor": 0.25}
# In float32, because a CPU without bf16 instructions could not add to its records.
RESNET_18: dict[str, Any] = {"network": "resnet18.tv_in1k", "steps": 1000, "batch_size": 8, "log_every": 250}
PACS_DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
PACS_18, PACS_50 = "PACS with ResNet-18", "PACS with ResNet-50"
FULL_ROTATED, FULL_COLORED, FULL_BACKGROUNDS = "Rotated MNIST", "Colored MNIST", "Full-colored MNIST"


def left_out_in_turn(benchmark: str, setting: Setting, domains: Iterable[str]) -> dict[str, Setting]:
    return {f"{benchmark}, {domain}": setting.changed({"test_domain": domain}) for domain in domains}


LARGER = {
    **left_out_in_turn(PACS_18, Setting("pacs", {"image_size": 64}, RESNET_18, GRAPH, MIDDLE), PACS_DOMAINS),
    **left_out_in_turn(
        PACS_50, Setting("pacs", {"image_size": 224}, EVIL_ON_PACS, HALF_PRECISION, PAPERS_OWN), PACS_DOMAINS
    ),
    **left_out_in_turn(
        FULL_ROTATED,
        Setting("rotated-mnist", {}, EVIL_ON_MNIST, GRAPH, PAPERS_OWN),
        map(str, range(0, 90, 15)),
    ),
    FULL_COLORED: Setting("colored-mnist", {}, EVIL_ON_MNIST, GRAPH, PAPERS_OWN),
    **{
        name: coloured("background", *bias)._replace(
            options=SFP_RECIPE, on_gpu=HALF_PRECISION, scale=PAPERS_OWN
        )
        for name, bias in {FULL_BACKGROUNDS: (0.8, 0.6), f"{FULL_BACKGROUNDS}, unbiased": (0.0, 0.0)}.items()
    },
}
SMALL_COUNTERPARTS = {  # what each of those is a larger version of
    **dict.fromkeys((PACS_18, PACS_50), "PACS"),
    **{FULL_ROTATED: "rotated", FULL_COLORED: "colored", FULL_BACKGROUNDS: "full-colored backgrounds"},
}
STYLE, UNBIASED_STYLE = "style bias", "style bias, unbiased"
STYLE_DEVELOPMENT = {100: "style bias, development 1", 101: "style bias, development 2"}  # by seed
SCENES, BAR = "Scene-object", "BAR"
FINE_TUNED: dict[str, Any] = {
    "network": "resnet18.tv_in1k",
    "steps": 300,
    "batch_size": 16,
    "precision": "bf16",
}


def styled(lifelike: str, drawn: str, **data: Any) -> Setting:
    return Setting("style-bias", {"lifelike": lifelike, "drawn": drawn, **data}, FINE_TUNED)


SHORTCUTS = {
    STYLE_DEVELOPMENT[100]: styled("dog,elephant", "giraffe,horse", data_seed=100),
    STYLE_DEVELOPMENT[101]: styled("dog,giraffe", "elephant,horse", data_seed=101),
    STYLE: styled("dog,horse", "elephant,giraffe"),
    UNBIASED_STYLE: styled("dog,horse", "elephant,giraffe", bias=(0.0, 0.0, 0.0)),
    # A test has only some eighty objects, so each seed has its own split of them.
    **{
        f"{SCENES}, split {seed}": objects("scene-object", 0.9, 0.7).changed(
            {"data_seed": seed}, **FINE_TUNED
        )
        for seed in (*range(5), 100)
    },
    BAR: Setting("bar", {}, FINE_TUNED | {"batch_size": 32}),
}
SETTINGS = {
    **LARGER,
    **SHORTCUTS,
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
    "PACS": Setting("pacs", {"test_domain": "cartoon", "image_size": 64}, {"steps": 300}, for_evil=OFTEN),
}


def benchmark_of(setting: str) -> str:
    """What follows a comma names a variant."""
    return setting.partition(",")[0]


def folds_of(benchmark: str) -> list[str]:
    """Its settings with each domain left out in turn, or else itself."""
    return (
        [benchmark] if benchmark in SETTINGS else [each for each in LARGER if benchmark_of(each) == benchmark]
    )


def find_setting(name: str) -> Setting:
    """A name that ends in ", tuning" has other splits, and another test: the validation digits, or 0°."""
    setting = SETTINGS[name.removesuffix(TUNING)]
    if not name.endswith(TUNING):
        return setting
    test = {"test_domain": "0"} if setting.dataset == "rotated-mnist" else {"test_on": "validation"}
    return setting.changed({"data_seed": 100, **test})
