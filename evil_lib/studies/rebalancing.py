"""The studies at the library's default scale: the papers' methods, and `rebalance` beside its rivals."""

from itertools import product

from evil_lib.runs.config import Config
from evil_lib.studies import papers
from evil_lib.studies.cells import GAIN, Cells, Rows, spelt, table, trials_table
from evil_lib.studies.design import FEWER_SEEDS, SEEDS, Arm, Comparison, Options, Search, Study, each_value
from evil_lib.studies.settings import (
    BAR,
    EXTREME,
    MILD,
    OBJECTS,
    ROTATED,
    SCENES,
    SPLITS,
    STRONG,
    STYLE,
    STYLE_DEVELOPMENT,
    UNBIASED_BACKGROUNDS,
    UNBIASED_DIGITS,
    UNBIASED_STYLE,
    Setting,
)

TEST, WORST = "test_accuracy", "worst_group_accuracy"

# The study `comparison`: the papers' methods.

GRID = {  # some have other values than in the papers' grids
    "erm": ("lr", (0.001, 0.003, 0.01, 0.03)),
    "sfp": ("eta", (0.05, 0.5, 5.0, 50.0)),
    "sfp-all-samples": ("eta", (0.05, 0.5, 5.0, 50.0)),
    **{method: papers.GRID[method] for method in ("evil", "irm", "rex", "dro")},
    "sam": ("rho", (0.02, 0.05, 0.2, 0.5)),
}
SEARCHES = {
    method: Arm(STRONG, method).search(each_value(*GRID[method]), papers.BALANCED, seeds=(100, 101))
    for method in GRID
}
BASELINES = ("erm", "irm", "rex", "dro", "sam")
COMPARED = {
    UNBIASED_DIGITS: ["erm"],
    EXTREME: ["erm", "evil", "sfp"],
    STRONG: [*BASELINES, "evil", "magnitude-mask", "sfp", "sfp-all-samples", "sfp-no-penalty"],
    MILD: ["erm", "evil", "sfp"],
}


def tuned(setting: Setting, method: str) -> Arm:
    """Returns the method with its best options. ERM's best learning rate is the default one."""
    return Arm(setting, method, [SEARCHES[method]] if method in SEARCHES and method != "erm" else [])


COMPARISON_STUDY: Study = [
    [*SEARCHES.values()],
    [Comparison([tuned(setting, method) for method in methods]) for setting, methods in COMPARED.items()],
]


@table("Data", "Method", "Density", "Test (%) ± sd", "Worst group (%)", GAIN)
def comparison(cells: Cells) -> Rows:
    for setting, methods in COMPARED.items():
        for arm in (tuned(setting, method) for method in methods):
            density = cells.percent(arm, "density")
            share = None if density is None else f"{density / 100:.2f}"
            gain = "" if arm.method == "erm" else cells.gain(arm, tuned(setting, "erm"))
            yield setting.name, f"`{arm.method}`", share, cells.spread(arm), cells.percent(arm, WORST), gain


@table("Method", "Balanced validation accuracy (%)")
def tuning(cells: Cells) -> Rows:
    return (row[1:] for search in SEARCHES.values() for row in cells.trials(search))


@table("Data", "Method", "Its options", "Weights kept (%)", "ERM (%)", "The method (%)", GAIN)
def own_ground(cells: Cells) -> Rows:
    """Each method with its own defaults, and EVIL also as it was tuned. The learning rate is ERM's best."""
    rotated_erm, evil = papers.tuned(ROTATED, "erm"), papers.tuned(ROTATED, "evil")
    for label, arm, erm in (
        ("Digits at six angles", evil.changed(alpha=Config.resolve("evil", {}).flat()["alpha"]), rotated_erm),
        ("Digits at six angles", evil, rotated_erm),
        ("Digits on coloured backgrounds", tuned(MILD, "sfp"), tuned(MILD, "erm")),
    ):
        usual = Config.resolve(arm.method, cells.records.options(erm)).flat()
        own = {name: value for name, value in cells.records.options(arm).items() if value != usual[name]}
        scores = cells.percent(arm, "density"), cells.percent(erm), cells.percent(arm)
        options = f"tuned: {spelt(own)}" if own else "defaults"
        yield label, arm.method.upper(), options, *scores, cells.gain(arm, erm)


# The study `rebalance`, on digits. `rebalance` has its defaults everywhere, and its rivals are tuned.

NOISY, FEW = {"label_noise": 0.1}, {"samples": 2000}
NOISY_STRONG = STRONG.variant("noisy", NOISY)
# Each setting with its seeds, and the unbiased data on which ERM sets its ceiling.
REBALANCED: dict[Setting, tuple[range, Setting | None]] = {
    MILD: (SEEDS, UNBIASED_BACKGROUNDS),
    STRONG: (SEEDS, UNBIASED_DIGITS),
    EXTREME: (SEEDS, UNBIASED_DIGITS),
    UNBIASED_DIGITS: (SEEDS, None),
    NOISY_STRONG: (SEEDS, None),
    MILD.variant("noisy", NOISY): (FEWER_SEEDS, None),
    UNBIASED_DIGITS.variant("noisy", NOISY): (FEWER_SEEDS, None),
    STRONG.variant("few", FEW): (FEWER_SEEDS, UNBIASED_DIGITS.variant("few", FEW)),
}


def _search(setting: Setting, method: str, *candidates: Options) -> Search:
    return Arm(setting.development(), method).search(candidates, TEST)


def _jtt(setting: Setting, *weights: float) -> Search:
    grid = [{"jtt_length": length, "jtt_weight": weight} for length in (0.02, 0.06) for weight in weights]
    return Arm(setting.development(), "jtt", [ERM]).search(grid, TEST)


ERM = _search(
    STRONG,
    "erm",
    {},
    *each_value("lr", (0.001, 0.006)),
    *each_value("weight_decay", (0.0001, 0.001, 0.01)),
    *({"optimizer": "sgd", "lr": lr} for lr in (0.01, 0.05)),
)
# JTT and LfF start from ERM's best options. JTT is tuned for each bias, on which its weight depends.
JTT = {STRONG: _jtt(STRONG, 5.0, 30.0), EXTREME: _jtt(EXTREME, 20.0, 100.0)}
LFF_TRIAL = Arm(STRONG.development(), "lff", seeds=(100,))
LFF = Search([*(LFF_TRIAL.changed(ERM, lff_q=q) for q in (0.7, 1.0)), LFF_TRIAL.changed(lff_q=0.7)], TEST)
INFERRED = {
    method: _search(STRONG, f"{method}+inferred-domains", *each_value(name, values))
    for method, name, values in (
        ("irm", "irm_weight", (0.1, 10.0)),
        ("rex", "rex_weight", (1.0, 100.0)),
        ("dro", "dro_eta", (0.001, 0.1)),
        ("evil", "alpha", (0.02, 0.2)),
    )
}
RIVALS = [ERM, *JTT.values(), LFF, *INFERRED.values()]
# These choose nothing: they show what each piece of `rebalance` adds.
WITHOUT_PIECES = [{"margin": 0}, {"contrast_weight": 0}, {"margin": 0, "contrast_weight": 0}]
DESIGNS = [
    _search(STRONG, "rebalance", {}, *WITHOUT_PIECES, {"scout": "network"}),
    _search(NOISY_STRONG, "rebalance", {}, {"doubt": False}),
]
ON_INFERRED_DOMAINS = {"erm": Arm(STRONG, "inferred-domains", seeds=FEWER_SEEDS)} | {
    method: Arm(STRONG, search.arms[0].method, [search], FEWER_SEEDS) for method, search in INFERRED.items()
}


def on_digits(setting: Setting, method: str, seeds: range = FEWER_SEEDS) -> Arm:
    """Returns `rebalance` or one of its rivals. At the extreme bias, ERM is better untuned."""
    if method == "rebalance" or (setting, method) == (EXTREME, "erm"):
        return Arm(setting, method, seeds=seeds)
    search = JTT[setting] if method == "jtt" else {"erm": ERM, "lff": LFF}[method]
    return Arm(setting, method, [search], seeds)


def _rebalanced(setting: Setting) -> list[Arm]:
    """Returns ERM, `rebalance`, and ERM on unbiased data."""
    seeds, unbiased = REBALANCED[setting]
    arms = (setting, "erm"), (setting, "rebalance"), (unbiased or setting, "erm")
    return [on_digits(data, method, seeds) for data, method in arms]


def _on_objects(setting: Setting) -> list[Arm]:
    return [Arm(setting, method, seeds=FEWER_SEEDS) for method in ("erm", "rebalance")]


REBALANCE_STUDY: Study = [
    [ERM],
    [Comparison([arm]) for setting in REBALANCED for arm in _rebalanced(setting)],
    [*DESIGNS, *RIVALS],
    [
        *(Comparison([on_digits(setting, "jtt"), on_digits(setting, "lff")]) for setting in JTT),
        Comparison([*ON_INFERRED_DOMAINS.values()]),
    ],
]
PHOTOGRAPHS_STUDY: Study = [[Comparison(_on_objects(setting)) for setting in OBJECTS]]
rebalance_tuning = trials_table(RIVALS, "Accuracy (%)")
rebalance_designs = trials_table(DESIGNS, "Accuracy (%)", marked=False)


@table("Test accuracy (%)", "ERM", "SFP", "`rebalance`", "Unbiased data")
def headline(cells: Cells) -> Rows:
    for label, setting in {
        "Coloured background, bias 0.8 and 0.6 (SFP's setting)": MILD,
        "Coloured digit, bias 1.0 and 0.9": STRONG,
        "Coloured digit, bias 0.99": EXTREME,
    }.items():
        _, ours, ceiling = _rebalanced(setting)
        yield label, *map(cells.percent, (tuned(setting, "erm"), tuned(setting, "sfp"), ours, ceiling))


@table("Data", "Seeds", "ERM", "`rebalance`", "Gain [95% interval]", "Unbiased data", "Gap closed")
def rebalance(cells: Cells) -> Rows:
    for setting, (seeds, unbiased) in REBALANCED.items():
        erm, ours, ceiling = _rebalanced(setting)
        gain, gap = cells.gain(ours, erm), cells.gain(ceiling, erm)
        row = [setting.name, len(seeds), cells.spread(erm), cells.spread(ours), gain]
        if unbiased:
            yield *row, cells.spread(ceiling), f"{gain.mean / gap.mean:.0%}" if gain and gap else None
        else:
            yield *row, "", ""


@table("Data", "Method", "Test (%) ± sd", GAIN, "Precision (%)", "Recall (%)")
def rebalance_baselines(cells: Cells) -> Rows:
    for setting, method in product((STRONG, EXTREME), ("jtt", "lff", "rebalance")):
        arm, erm = on_digits(setting, method), on_digits(setting, "erm")
        flags = ("" if method == "lff" else cells.percent(arm, name) for name in ("precision", "recall"))
        yield setting.name, f"`{method}`", cells.spread(arm), cells.gain(arm, erm), *flags


@table("Method", "Given domains", "Inferred domains", "Inferred less given", "Less ERM on the inferred")
def inferred_domains(cells: Cells) -> Rows:
    for method, arm in ON_INFERRED_DOMAINS.items():
        given = tuned(STRONG, method).over(FEWER_SEEDS)
        over_erm = "" if method == "erm" else cells.gain(arm, ON_INFERRED_DOMAINS["erm"])
        yield f"`{method}`", cells.spread(given), cells.spread(arm), cells.gain(arm, given), over_erm


@table("Data", "Seeds", "ERM", "`rebalance`", "Gain [95% interval]", "Flagged (%)")
def rebalance_photographs(cells: Cells) -> Rows:
    for setting in OBJECTS:
        erm, ours = _on_objects(setting)
        scores = cells.spread(erm), cells.spread(ours), cells.gain(ours, erm)
        yield setting.name, len(ours.seeds), *scores, cells.percent(ours, "flagged_share")


# The study `shortcuts`, on photographs: tuning on two pairings of classes, and then the test on other data.

RATES = each_value("lr", (None, 3e-5, 1e-5))
HIGHER_RATES = each_value("lr", (None, 3e-5, 3e-4))  # pruning leaves more to relearn
STYLE_CANDIDATES: dict[str, list[Options]] = {
    "erm": RATES,
    "group-balance": RATES,
    "jtt": [
        {"lr": lr, "jtt_length": length, "jtt_weight": weight}
        for lr, length, weight in ((1e-4, 0.05, 20), (3e-5, 0.15, 20), (1e-5, 0.15, 50))
    ],
    "lff": [*RATES, {"lr": 1e-5, "lff_q": 0.2}],  # a fourth, since at every rate it learns the opposite
    "evil": HIGHER_RATES,
    "sfp": HIGHER_RATES,
}
ON_STYLE = {
    method: Arm(STYLE_DEVELOPMENT, method).search(candidates, WORST, seeds=(100, 101))
    for method, candidates in STYLE_CANDIDATES.items()
}
# What is best for the worst group of a style may be a poor way to learn ten classes.
ERM_ON_SCENES = Arm(SPLITS[100], "erm").search([*HIGHER_RATES, {"lr": 1e-3}], TEST)
SHORTCUT_SEARCHES = [*ON_STYLE.values(), ERM_ON_SCENES]
STYLE_ARMS = {
    **{method: Arm(STYLE, method, [ON_STYLE[method]]) for method in ("erm", "evil", "sfp", "jtt", "lff")},
    "rebalance": Arm(STYLE, "rebalance"),
    "group-balance": Arm(STYLE, "group-balance", [ON_STYLE["group-balance"]]),
    "dro": Arm(STYLE, "dro", [{"over": "groups"}, ON_STYLE["group-balance"]]),
    "dfr": Arm(STYLE, "dfr", [ON_STYLE["erm"]]),
}
# BAR is never tuned on, and the rate that suits the scenes may not suit it. So ERM also runs at its defaults.
OTHER_ERMS = [
    ("tuned", Arm(SCENES, "erm", [ERM_ON_SCENES])),
    ("defaults", Arm(SCENES, "erm")),
    ("tuned on scenes", Arm(BAR, "erm", [ERM_ON_SCENES])),
    ("defaults", Arm(BAR, "erm")),
    ("tuned", Arm(UNBIASED_STYLE, "erm", [ON_STYLE["erm"]])),
]
SHORTCUTS_STUDY: Study = [
    SHORTCUT_SEARCHES,
    [
        Comparison([*STYLE_ARMS.values()]),
        *(Comparison([erm, Arm(erm.setting, "rebalance")]) for _, erm in OTHER_ERMS),
    ],
]
shortcuts_tuning = trials_table(SHORTCUT_SEARCHES, "Development score (%)")


@table("Method", "Group labels", "Test (%)", "Worst group (%) ± sd", "Gain over ERM", "Lead of `rebalance`")
def shortcuts_style(cells: Cells) -> Rows:
    for method, arm in STYLE_ARMS.items():
        yield (
            f"`{method}`",
            "**yes**" if any(record["uses_groups"] for record in cells.records.of(arm)) else "no",
            cells.percent(arm),
            cells.spread(arm, WORST),
            "" if method == "erm" else cells.gain(arm, STYLE_ARMS["erm"], WORST),
            "" if method == "rebalance" else cells.gain(STYLE_ARMS["rebalance"], arm, WORST),
        )


@table("Data", "ERM's options", "ERM (%) ± sd", "`rebalance` (%) ± sd", "Gain [95% interval]")
def shortcuts_others(cells: Cells) -> Rows:
    for options, erm in OTHER_ERMS:
        ours = Arm(erm.setting, "rebalance")
        yield erm.setting.name, options, cells.spread(erm), cells.spread(ours), cells.gain(ours, erm)
