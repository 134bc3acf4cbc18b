"""Which recipes give ERM the accuracies that the papers print for it on MNIST."""

from collections.abc import Iterator
from typing import Any

from evil_lib.runs.spec import RunSpec
from evil_lib.studies.papers import BACKGROUNDS
from evil_lib.studies.published import published
from evil_lib.studies.records import Records
from evil_lib.studies.settings import GLOBAL_MEAN
from evil_lib.studies.tables import Rows, spelt, table

SFP_SETTINGS = (BACKGROUNDS, f"{BACKGROUNDS}, unbiased")
VGG = {"network": "sfp-vgg", "optimizer": "sgd", "steps": 360, "batch_size": 16}
SFP_RECIPES: list[dict[str, Any]] = [
    *({"steps": steps} for steps in (10, 30, 100, 1000)),
    *({**GLOBAL_MEAN, "steps": steps} for steps in (100, 300, 500, 700, 1000)),
    {**VGG, "lr": 0.01, "weight_decay": 0.002},
    # The released script clips gradients to a norm of 1. Its weight decay alone has a norm of about 17.
    {**VGG, "lr": 0.0006, "weight_decay": 0.2},
]
CONSTANT = {"lr": 0.001, "schedule": "constant"}
EVIL_RECIPES: list[dict[str, Any]] = [
    {**CONSTANT, "steps": 5000},
    {**CONSTANT, "steps": 5000, "selection": "oracle", "select_every": 100},
    {**CONSTANT, "steps": 20_000},
    {**CONSTANT, "steps": 50_000},
    {**CONSTANT, "steps": 5000, "network": "domainbed-cnn"},
]


def erm(setting: str, recipe: dict[str, Any]) -> RunSpec:
    return RunSpec(setting, "erm", recipe | {"seed": 100})


def study(_: Records) -> Iterator[list[RunSpec]]:
    yield [erm("colored", recipe) for recipe in reversed(EVIL_RECIPES)] + [
        erm(setting, recipe) for setting in SFP_SETTINGS for recipe in SFP_RECIPES
    ]


@table("ERM's options", "Trained on biased data (%)", "On unbiased data (%)")
def sfp_baseline(records: Records) -> Rows:
    yield "SFP's Table 1", *published("SFP Table 1")["Full-colored-mnist"][["erm", "unbiased"]]
    for recipe in SFP_RECIPES:
        yield spelt(recipe), *(records.percent([erm(setting, recipe)]) for setting in SFP_SETTINGS)


@table("ERM's options", "Training (%)", "Validation (%)", "Test (%)")
def evil_baseline(records: Records) -> Rows:
    yield "EVIL's Table 1", "", "", published("EVIL Table 1").CMNIST["erm"]
    measures = [f"{split}_accuracy" for split in ("train", "validation", "test")]
    for recipe in EVIL_RECIPES:
        yield spelt(recipe), *(records.percent([erm("colored", recipe)], measure) for measure in measures)
