"""Shortcuts in photographs: tuning on two pairings of classes, and then the test on other data."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from evil_lib.runs.spec import RunSpec
from evil_lib.studies.records import Records, over_seeds
from evil_lib.studies.settings import BAR, SCENES, SECOND_STYLE, STYLE, STYLE_DEVELOPMENT, UNBIASED_STYLE
from evil_lib.studies.tuning import Search

SEEDS = range(5)
DEFAULT_ERM = "erm at its defaults"
RATES: list[dict[str, Any]] = [{}, {"lr": 3e-5}, {"lr": 1e-5}]
PLAIN: list[dict[str, Any]] = [
    *RATES,
    {"lr": 3e-4},
    {"optimizer": "sgd", "lr": 0.001},
    {"weight_decay": 0.01},
]
BY_WORST_GROUP = {"selection": "worst-group"}


def crossed(firsts: list[dict[str, Any]], *seconds: dict[str, Any]) -> list[dict[str, Any]]:
    return [first | second for first, second in product(firsts, seconds)]


# Six for each method. Those of `rebalance` choose nothing: they show what its pieces add.
CANDIDATES: dict[str, list[dict[str, Any]]] = {
    "erm": PLAIN,
    "rebalance": [
        {},
        {"usual_accuracy": 0.9},
        {"usual_accuracy": 0.8, "evenness": 0.5, "repeats": 15},
        {"usual_accuracy": 0, "margin": 1},
        {"contrast_weight": 0.5},
        {"doubt": True},
    ],
    "group-balance": crossed(RATES, {}, BY_WORST_GROUP),
    "jtt": [
        {"lr": lr, "jtt_length": length, "jtt_weight": weight}
        for lr, length in ((1e-4, 0.05), (3e-5, 0.15), (1e-5, 0.15))
        for weight in (20, 50)
    ],
    "lff": crossed(RATES, {}, {"lff_q": 1}),
    "dro": crossed(RATES, {"over": "groups"}, {"over": "groups", "dro_eta": 0.1, **BY_WORST_GROUP}),
    "dfr": crossed(RATES, {"dfr_decay": 0.03}, {"dfr_decay": 1}),
    "evil": crossed([{}, {"lr": 3e-5}, {"lr": 3e-4}], {}, {"alpha": 0.05}),
    "sfp": crossed([{}, {"lr": 3e-5}, {"lr": 3e-4}], {}, {"eta": 0.5}),
}
EVERY = ("erm", DEFAULT_ERM, *list(CANDIDATES)[1:])
COMPARED = {
    STYLE: (*EVERY, "evil+rebalance", "sfp+rebalance"),
    UNBIASED_STYLE: ("erm", DEFAULT_ERM, "rebalance"),
    SCENES: EVERY,
    # It has neither groups nor domains. `group-balance` then balances the classes.
    BAR: ("erm", DEFAULT_ERM, "rebalance", "group-balance", "jtt", "lff", "evil+inferred-domains", "sfp"),
    SECOND_STYLE: ("erm", "rebalance", "group-balance", "jtt", "lff"),
}


class OverPairings(Search):
    """Each seed has its own pairing of classes."""

    def _runs_of(self, candidate: Mapping[str, Any]) -> list[RunSpec]:
        return [
            RunSpec(STYLE_DEVELOPMENT[seed], self.method, {**candidate, "seed": seed}) for seed in self.seeds
        ]


SEARCHES = {
    method: OverPairings(STYLE, method, candidates, tuple(STYLE_DEVELOPMENT), "worst_group_accuracy")
    for method, candidates in CANDIDATES.items()
}
# What is best for the worst group of a style may be a poor way to learn ten classes.
ERM_ON_SCENES = Search(f"{SCENES}, split 100", "erm", PLAIN)


def options_of(setting: str, name: str, records: Records) -> dict[str, Any]:
    """`rebalance` has its defaults everywhere. Away from styles, the rest train as the ERM of the scenes."""
    if name == DEFAULT_ERM or name.endswith("rebalance"):
        return {}
    options = dict(SEARCHES[name.removesuffix("+inferred-domains")].best(records))
    if setting in (SCENES, BAR):
        own = {key: options[key] for key in options if key not in ("lr", "optimizer", "weight_decay")}
        options = own | dict(ERM_ON_SCENES.best(records))
    return options | ({"batch_size": 16, "scout": "probe"} if name.endswith("inferred-domains") else {})


def runs_of(setting: str, name: str, records: Records) -> list[RunSpec]:
    method, options = "erm" if name == DEFAULT_ERM else name, options_of(setting, name, records)
    if setting != SCENES:
        return over_seeds(setting, method, SEEDS, **options)
    return [RunSpec(f"{SCENES}, split {seed}", method, options | {"seed": seed}) for seed in SEEDS]


def study(records: Records) -> Iterator[list[RunSpec]]:
    tuning = [run for search in (*SEARCHES.values(), ERM_ON_SCENES) for run in search.runs()]
    yield sorted(tuning, key=lambda run: run.dataset)  # a worker holds one setting's data at a time
    yield [
        run
        for setting, names in COMPARED.items()
        for run in sorted(
            (run for name in names for run in runs_of(setting, name, records)), key=lambda run: run.dataset
        )
    ]
