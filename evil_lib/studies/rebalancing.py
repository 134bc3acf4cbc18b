"""The study of `rebalance`: its tuning and its baselines', the comparisons, and the inferred domains."""

from collections.abc import Iterator
from itertools import product

from evil_lib.runs.spec import RunSpec
from evil_lib.studies.records import Records, over_seeds
from evil_lib.studies.settings import TUNING
from evil_lib.studies.tuning import Search

MILD, STRONG, EXTREME = "background 0.8, 0.6", "digit 1.0, 0.9", "digit 0.99, 0.99"
SEEDS, FEWER_SEEDS = range(5), range(3)
# Each setting with its seeds, and the unbiased data on which ERM sets its ceiling.
COMPARED: dict[str, tuple[range, str | None]] = {
    MILD: (SEEDS, "background unbiased"),
    STRONG: (SEEDS, "digit unbiased"),
    EXTREME: (SEEDS, "digit unbiased"),
    "digit unbiased": (SEEDS, None),
    f"{STRONG}, noisy": (SEEDS, None),
    f"{MILD}, noisy": (FEWER_SEEDS, None),
    "digit unbiased, noisy": (FEWER_SEEDS, None),
    f"{STRONG}, few": (FEWER_SEEDS, "digit unbiased, few"),
}
PHOTOGRAPHS = {"objects on colours": FEWER_SEEDS, "objects on scenes": FEWER_SEEDS}

RATES = [{"lr": lr} for lr in (0.001, 0.006)]
DECAYS = [{"weight_decay": decay} for decay in (0.0001, 0.001, 0.01)]
WITH_SGD = [{"optimizer": "sgd", "lr": lr} for lr in (0.01, 0.05)]
ERM = Search(STRONG + TUNING, "erm", [{}, *RATES, *DECAYS, *WITH_SGD])
# These choose nothing: they show what each piece of `rebalance` adds.
WITHOUT_PIECES = [{"margin": 0}, {"contrast_weight": 0}, {"margin": 0, "contrast_weight": 0}]
DESIGNS = [
    Search(STRONG + TUNING, "rebalance", [{}, *WITHOUT_PIECES, {"scout": "network"}]),
    Search(f"{STRONG}, noisy{TUNING}", "rebalance", [{}, {"doubt": False}]),
]
ON_INFERRED_DOMAINS = [
    Search(STRONG + TUNING, f"{method}+inferred-domains", [{name: value} for value in values])
    for method, name, values in (
        ("irm", "irm_weight", (0.1, 10.0)),
        ("rex", "rex_weight", (1.0, 100.0)),
        ("dro", "dro_eta", (0.001, 0.1)),
        ("evil", "alpha", (0.02, 0.2)),
    )
]


def baselines(records: Records) -> dict[tuple[str, str], Search]:
    """JTT and LfF start from ERM's best options. JTT is tuned for each bias, on which its weight depends."""
    erm = ERM.best(records)

    def jtt(setting: str, *weights: float) -> Search:
        grid = [{"jtt_length": length, "jtt_weight": weight} for length in (0.02, 0.06) for weight in weights]
        return Search(setting + TUNING, "jtt", [{**erm, **each} for each in grid])

    lff = Search(STRONG + TUNING, "lff", [{**erm, "lff_q": 0.7}, {**erm, "lff_q": 1.0}, {"lff_q": 0.7}])
    searches = {(STRONG, "jtt"): jtt(STRONG, 5.0, 30.0), (EXTREME, "jtt"): jtt(EXTREME, 20.0, 100.0)}
    return searches | {(STRONG, "lff"): lff, (EXTREME, "lff"): lff}


def searches(records: Records) -> list[Search]:
    distinct = {(each.setting, each.method): each for each in baselines(records).values()}
    return [ERM, *distinct.values(), *ON_INFERRED_DOMAINS]


def runs_of(setting: str, method: str, records: Records, seeds: range = FEWER_SEEDS) -> list[RunSpec]:
    """`rebalance` has its defaults everywhere, and the others what their tuning chose."""
    better_untuned = (setting, method) == (EXTREME, "erm")
    if method == "rebalance" or setting in PHOTOGRAPHS or better_untuned:
        return over_seeds(setting, method, seeds)
    search = ERM if method == "erm" else baselines(records)[setting, method]
    return over_seeds(setting, method, seeds, **search.best(records))


def on_inferred_domains(records: Records) -> dict[str, list[RunSpec]]:
    tuned = {
        each.method: over_seeds(STRONG, each.method, FEWER_SEEDS, **each.best(records))
        for each in ON_INFERRED_DOMAINS
    }
    return {"inferred-domains": over_seeds(STRONG, "inferred-domains", FEWER_SEEDS)} | tuned


def on_digits(records: Records) -> Iterator[list[RunSpec]]:
    yield ERM.runs()
    yield [
        run
        for setting, (seeds, ceiling) in COMPARED.items()
        for data, method in ((setting, "rebalance"), (setting, "erm"), (ceiling or setting, "erm"))
        for run in runs_of(data, method, records, seeds)
    ]
    yield [run for search in (*DESIGNS, *searches(records)) for run in search.runs()]
    last = [*(runs_of(*pair, records) for pair in baselines(records)), *on_inferred_domains(records).values()]
    yield [run for runs in last for run in runs]


def on_photographs(records: Records) -> Iterator[list[RunSpec]]:
    pairs = product(PHOTOGRAPHS, ("erm", "rebalance"))
    yield [run for data, method in pairs for run in runs_of(data, method, records, PHOTOGRAPHS[data])]
