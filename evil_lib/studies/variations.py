"""Three studies of why our results are not the papers': other readings, other regimes, and other recipes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from operator import itemgetter
from statistics import fmean
from typing import Any

from evil_lib.studies import papers
from evil_lib.studies.cells import GAIN, Cells, Rows, spelt, table
from evil_lib.studies.design import (
    SEEDS,
    TUNING_SEEDS,
    Arm,
    Choice,
    Comparison,
    Options,
    RateTimes,
    Search,
    Stage,
    Study,
    Win,
    confirmation,
)
from evil_lib.studies.records import Records
from evil_lib.studies.settings import (
    BACKGROUNDS,
    COLORED,
    DIGITS,
    EXTREME_DIGITS,
    GLOBAL_MEAN,
    REGIMES,
    ROTATED,
    UNBIASED,
    Setting,
)
from evil_lib.tables.comparison import differences

# The study `readings`: other readings of each method, on its own paper's kind of data.

FRESH_SEEDS = range(5, 10)
PAPERS_RATE: dict[str, Any] = {"lr": 0.001, "schedule": "constant"}
PAPERS_SWAPS: dict[str, Any] = {"alpha": 0.2, "swap_period": 300}
ALIGNED_SHARES = {BACKGROUNDS: 0.73, DIGITS: 0.955, EXTREME_DIGITS: 0.99}
# Each reading is a method, with its changes to the options that were tuned in the setting.
EVIL_READINGS: list[tuple[str, Options]] = [
    ("evil-released", {"sparsity": 0.4, "alpha": 0.2}),
    ("evil", PAPERS_SWAPS),
    ("evil", PAPERS_SWAPS | PAPERS_RATE),
    ("evil", PAPERS_SWAPS | {"ranking": "global"}),
    ("evil", PAPERS_SWAPS | {"reject": "sensitivity"}),
    ("evil", PAPERS_SWAPS | {"reject": "magnitude"}),
]


def _sfp_readings(aligned_share: float) -> list[tuple[str, Options]]:
    return [
        ("sfp-released", {"gate_weight": 5.0}),
        ("sfp", {"prior": aligned_share}),
        ("sfp-svd", {"prior": aligned_share}),
        ("sfp", {"prior": aligned_share, "eta_rule": "2e"}),
        ("sfp", {"prior": aligned_share, "bound": "eq10"}),
        ("sfp", {"prior": aligned_share, "bound": "eq11"}),
    ]


READINGS = {ROTATED: EVIL_READINGS} | {each: _sfp_readings(share) for each, share in ALIGNED_SHARES.items()}


def _readings_study() -> Study:
    stages: list[Stage] = []
    trials, playoffs, confirmations = [], [], []
    for setting, readings in READINGS.items():
        arms = [papers.tuned(setting, method).changed(changes) for method, changes in readings]
        stages += papers.tuning_stages(setting, [arm.method for arm in arms])
        retuning, playoff, erm = retuned_erm(setting)
        trials.append(Comparison([*retuning.arms, *arms]))
        playoffs.append(playoff)
        confirmations += [confirmation(arm, erm, FRESH_SEEDS) for arm in arms]
    return [*stages, trials, playoffs, confirmations]


@cache
def retuned_erm(setting: Setting) -> tuple[Search, Search, Arm]:
    """Returns as many further trials of ERM as a method has readings, a playoff, and the ERM that wins it.

    One seed may favour a worse ERM by chance, so in the playoff its choice must beat the usual one over five.
    """
    erm, decays = papers.tuned(setting, "erm"), (None, 1e-4, 1e-3)
    candidates = [rate | {"weight_decay": decay} for rate, decay in product(({}, PAPERS_RATE), decays)]
    retuning = erm.search(candidates, papers.BALANCED)
    playoff = erm.search([{}, retuning], papers.BALANCED, SEEDS)
    return retuning, playoff, erm.changed(playoff)


READINGS_STUDY = _readings_study()


@table("Data", "Method", "Options", "Test (%) ± sd", GAIN)
def further_readings(cells: Cells) -> Rows:
    for setting, readings in READINGS.items():
        *_, erm = retuned_erm(setting)
        yield setting.name, "`erm`", spelt(cells.records.options(erm)), cells.spread(erm), ""
        for method, changes in readings:
            arm = papers.tuned(setting, method).changed(changes)
            gain, again = cells.gain(arm, erm), cells.gain(arm.over(FRESH_SEEDS), erm.over(FRESH_SEEDS))
            gains = f"{gain}; on fresh seeds, {again}" if again else gain
            yield "", f"`{method}`", spelt(changes), cells.spread(arm), gains


# The study `map`: each method's gain over ERM on development data, and a fresh test of each win.

SCREENING_SEEDS = (100, 101)
LEAST_WIN = 0.5  # points, with each of those seeds
CONTROLS = {  # by the method that they are for
    "evil": ("magnitude-mask", "evil-random-recall"),
    "evil-released": ("magnitude-mask",),
    "sfp": ("gated", "sfp-no-penalty", "sfp-all-samples"),
    "sfp-released": ("gated", "sfp-released-all-samples"),
}
# A win may only show that ERM's options do not suit the regime. So both sides then try the usual remedies.
REMEDIES: list[Choice] = [
    {},
    RateTimes(0.3),
    RateTimes(3),
    {"weight_decay": 0.003},
    {"selection": "validation"},
]


class Contest:
    """A method against ERM in one regime: first a screening, then tuning again, and then a fresh test."""

    def __init__(self, regime: Setting, method: str) -> None:
        self.regime, self.method = regime, method
        # Another optimiser or network may bring its own rate.
        own_rate = {"lr": regime.options["lr"]} if "lr" in regime.options else {}
        ours, erm = (
            Arm(regime.development(), name, [*papers.searches(regime, [name]), own_rate], SCREENING_SEEDS)
            for name in (method, "erm")
        )
        self.screening = Win(ours, erm, LEAST_WIN)
        self.retuning = [arm.search(REMEDIES, "test_accuracy") for arm in (ours, erm)]
        self.test = Win(Arm(regime, method, self.retuning[:1]), Arm(regime, "erm", self.retuning[1:]))
        self.controls = [replace(self.test.arm, method=control) for control in CONTROLS[method]]

    def held(self, records: Records) -> bool:
        """Returns whether the method won both the screening and the fresh test."""
        return records.confirms(self.screening) and records.confirms(self.test)

    def gains(self, records: Records) -> Iterator[dict[str, Any]]:
        """Returns a row for each finished seed of the screening, with ERM's accuracy and the gain."""
        ours = records.values(self.screening.arm, itemgetter("test_accuracy"))
        erm = records.values(self.screening.rival, itemgetter("test_accuracy"))
        about = {"regime": self.regime.name, "method": self.method}
        outcome = {"win": records.confirms(self.screening), "confirmed": self.held(records)}
        for pair, gain in differences(ours, erm).items():
            yield about | {"seed": pair[0], "erm": 100 * erm[pair], "gain": 100 * gain} | outcome


CONTESTS = [Contest(regime, method) for regime in REGIMES for method in CONTROLS]
MAP_STUDY: Study = [
    *papers.tuning_stages(DIGITS, CONTROLS),
    *papers.tuning_stages(ROTATED, CONTROLS),
    [Comparison([each.screening.rival, each.screening.arm]) for each in CONTESTS],
    [Comparison(search.arms, [each.screening]) for each in CONTESTS for search in each.retuning],
    [Comparison([each.test.rival, each.test.arm], [each.screening]) for each in CONTESTS],
    [Comparison(each.controls, [each.screening, each.test]) for each in CONTESTS],
]


@table("Regime", "Method", "Gain on the map", "ERM (%)", "The method (%)", "Gain [95% interval]")
def confirmations(cells: Cells) -> Rows:
    def with_remedy(arm: Arm, screened: Arm) -> str | None:
        best, usual, score = cells.records.options(arm), cells.records.options(screened), cells.spread(arm)
        remedy = {name: value for name, value in best.items() if usual.get(name) != value}
        return f"{score}, {spelt(remedy)}" if score and remedy else score

    for contest in CONTESTS:
        screening, test = contest.screening, contest.test
        if cells.records.confirms(screening):
            on_map = fmean(row["gain"] for row in contest.gains(cells.records))
            scores = with_remedy(test.rival, screening.rival), with_remedy(test.arm, screening.arm)
            gain = cells.gain(test.arm, test.rival)
            verdict = f"**{gain}**" if contest.held(cells.records) else gain
            yield contest.regime.name, f"`{contest.method}`", f"{on_map:+.1f}", *scores, verdict


@table("Regime", "Control", "Test (%)", "Its gain over ERM", "The method's gain over it")
def win_controls(cells: Cells) -> Rows:
    for contest in CONTESTS:
        if contest.held(cells.records):
            for control in contest.controls:
                gains = cells.gain(control, contest.test.rival), cells.gain(contest.test.arm, control)
                yield contest.regime.name, f"`{control.method}`", cells.spread(control), *gains


# The study `published-baselines`: which recipes give ERM the accuracies that the papers print for it.

SFP_SETTINGS = (BACKGROUNDS, UNBIASED[BACKGROUNDS])
VGG = {"network": "sfp-vgg", "optimizer": "sgd", "steps": 360, "batch_size": 16}
SFP_RECIPES: list[Options] = [
    *({"steps": steps} for steps in (10, 30, 100, 1000)),
    *({**GLOBAL_MEAN, "steps": steps} for steps in (100, 300, 500, 700, 1000)),
    {**VGG, "lr": 0.01, "weight_decay": 0.002},
    # The released script clips gradients to a norm of 1. Its weight decay alone has a norm of about 17.
    {**VGG, "lr": 0.0006, "weight_decay": 0.2},
]
EVIL_RECIPES: list[Options] = [
    {**PAPERS_RATE, "steps": 5000},
    {**PAPERS_RATE, "steps": 5000, "selection": "oracle", "select_every": 100},
    {**PAPERS_RATE, "steps": 20_000},
    {**PAPERS_RATE, "steps": 50_000},
    {**PAPERS_RATE, "steps": 5000, "network": "domainbed-cnn"},
]


def erm_with(setting: Setting, recipe: Options) -> Arm:
    return Arm(setting, "erm", [recipe], TUNING_SEEDS)


RECIPES = [*product([COLORED], reversed(EVIL_RECIPES)), *product(SFP_SETTINGS, SFP_RECIPES)]
BASELINES_STUDY: Study = [[Comparison([erm_with(setting, recipe) for setting, recipe in RECIPES])]]


@table("ERM's options", "Trained on biased data (%)", "On unbiased data (%)")
def sfp_baseline(cells: Cells) -> Rows:
    theirs = papers.published("SFP Table 1", BACKGROUNDS.column)
    yield "SFP's Table 1", theirs["erm"], theirs["unbiased"]
    for recipe in SFP_RECIPES:
        yield spelt(recipe), *(cells.percent(erm_with(setting, recipe)) for setting in SFP_SETTINGS)


@table("ERM's options", "Training (%)", "Validation (%)", "Test (%)")
def evil_baseline(cells: Cells) -> Rows:
    yield "EVIL's Table 1", "", "", papers.published("EVIL Table 1", COLORED.column)["erm"]
    columns = ("train_accuracy", "validation_accuracy", "test_accuracy")
    for recipe in EVIL_RECIPES:
        yield spelt(recipe), *(cells.percent(erm_with(COLORED, recipe), column) for column in columns)
