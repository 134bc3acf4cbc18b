"""EVIL on photographs: a pretrained ResNet-18, with each domain of PACS left out in turn."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evil_lib.runs.spec import RunSpec
from evil_lib.studies.records import Records, over_folds, over_seeds
from evil_lib.studies.settings import PACS_18, RESNET_18
from evil_lib.studies.tuning import Search

# A domain's validation images are in no fold's test set, so one fold can tune for all.
TUNED_ON, ANALYSED = f"{PACS_18}, sketch", f"{PACS_18}, art_painting"
SEEDS, FRESH_SEEDS = range(3), range(3, 6)
# In multiples of the usual steps. A gap in a short run may only show which method learns faster.
LENGTHS = {"erm": (1, 2, 4), "evil": (1, 4)}
VARIANT = "EVIL's best variant"
COMPARED = ("erm", "evil", VARIANT, "magnitude-mask")
TUNED = (*COMPARED, "sparseirm")
CONTROLS = ("evil-class-labels", "rigl", "evil-random-recall", "evil-shuffled-domains")
WITH_SPECTRUM = ("erm", "evil", "sam", "evil+sam", "random-mask")
PROBED = (*WITH_SPECTRUM, "magnitude-mask", "mrm", "sparseirm")
PROBES: dict[str, Any] = {"probes": ["gradient-variance", "sharpness"], "probe_samples": 192}
PAPERS_RATE: dict[str, Any] = {"lr": 5e-5, "schedule": "constant"}
PAPERS_PERIOD: dict[str, Any] = {"swap_period": 300}
# The period of a run with the library's defaults for photographs.
PERIODS = Search(
    "PACS",
    "evil",
    [
        {"network": RESNET_18["network"], "precision": "bf16", "swap_period": steps}
        for steps in (18, 40, 75, 150)
    ],
    measure="validation_accuracy",
)


def search(method: str, candidates: Iterable[Mapping[str, Any]]) -> Search:
    return Search(TUNED_ON, method, list(candidates), SEEDS[:1], "validation_accuracy")


RATES = search("erm", [{"lr": lr} for lr in (5e-5, 1e-4, 2e-4)])
# The library's defaults for a pretrained network, and the published values that they replace.
GENTLE_IRM: dict[str, Any] = {"irm_weight": 0.1}
GENTLE_SPARSE_IRM = GENTLE_IRM | {"first_probabilities": "magnitude", "probability_pace": 3.0}
DEFAULTS = [
    search(method, [{"lr": 1e-4, "irm_weight": 100.0}, {"lr": 1e-4, **ours}])
    for method, ours in (("irm", GENTLE_IRM), ("sparseirm", GENTLE_SPARSE_IRM))
]


def searches(name: str, records: Records) -> list[Search]:
    """Three trials for each name, and four for SparseIRM. A pruned network also tries a higher rate."""
    usual = dict(RATES.best(records))
    higher, overall = {"lr": 2 * usual["lr"]}, usual | {"ranking": "global"}
    if name == "evil":
        return [search(name, [PAPERS_PERIOD | rate for rate in (PAPERS_RATE, usual, higher)])]
    if name == "magnitude-mask":
        return [search(name, [usual, higher, overall])]
    if name == VARIANT:
        rejections = (PAPERS_PERIOD | overall | {"reject": rule} for rule in ("magnitude", "sensitivity"))
        return [search("evil", rejections), search("evil-released", [usual | {"sparsity": 0.4}])]
    if name == "sparseirm":  # IRM's usual weight brings this network down to chance before any pruning
        pace, adapting = {"probability_pace": 50.0}, {"freeze_bn": False}
        changes = (pace, adapting, pace | adapting, GENTLE_SPARSE_IRM)
        return [search(name, [usual | {"irm_weight": 1.0} | change for change in changes])]
    return [RATES]


def chosen(name: str, records: Records) -> tuple[str, dict[str, Any]]:
    """A method and its options. EVIL's controls and combinations take EVIL's, and the rest ERM's."""
    if name == "rigl":
        evil = chosen("evil", records)[1]
        return name, {"warmup": 0.2, "swap_every": evil.pop("swap_period") / RESNET_18["steps"], **evil}
    tuned_as = "evil" if name.startswith("evil") else "magnitude-mask" if name.endswith("mask") else name
    best = max(searches(tuned_as, records), key=lambda each: max(x or 0 for x in each.scores(records)))
    return best.method if name == VARIANT else name, dict(best.best(records))


def runs(name: str, records: Records, seeds: Sequence[int] = SEEDS) -> list[RunSpec]:
    method, options = chosen(name, records)
    analyses = (PROBES if name in PROBED else {}) | ({"spectrum": True} if name in WITH_SPECTRUM else {})
    return [
        replace(run, options=run.options | analyses)
        if run.dataset == ANALYSED and seeds != FRESH_SEEDS
        else run
        for run in over_folds(PACS_18, method, seeds, **options)
    ]


def finished(names: Sequence[str], records: Records) -> dict[str, list[RunSpec]]:
    return dict(zip(names, records.finished([runs(name, records) for name in names]), strict=True))


def compared(records: Records) -> dict[str, list[RunSpec]]:
    """Those that have finished a seed."""
    return finished([name for name in COMPARED if finished([name], records)[name]], records)


def analysed(name: str, records: Records) -> list[RunSpec]:
    return [run for run in runs(name, records) if run.dataset == ANALYSED]


def lengthened(name: str, times: int, records: Records) -> list[RunSpec]:
    """That name's best trial, for so many times the usual steps."""
    method, options = chosen(name, records)
    steps = {"steps": times * RESNET_18["steps"]} if times > 1 else {}
    return over_seeds(TUNED_ON, method, RATES.seeds, **options, **steps)


def plateau(records: Records) -> list[RunSpec]:
    return [*lengthened("erm", 1, records), *lengthened("erm", 2, records)]


def wins(records: Records) -> list[str]:
    gains = {name: records.gain(runs(name, records), runs("erm", records)) for name in ("evil", VARIANT)}
    return [name for name, gain in gains.items() if gain and gain.low > 0]


def study(records: Records) -> Iterator[list[RunSpec]]:
    yield [*RATES.runs(), *search("evil", [PAPERS_PERIOD | PAPERS_RATE]).runs()]  # these wait for no choice
    trials = (run for name in TUNED for each in searches(name, records) for run in each.runs())
    yield [*plateau(records), *trials, *(run for each in (PERIODS, *DEFAULTS) for run in each.runs())]
    yield [
        *(run for seed in SEEDS for name in COMPARED for run in runs(name, records, [seed])),
        *(run for name in LENGTHS for times in LENGTHS[name] for run in lengthened(name, times, records)),
        *(run for name in (*CONTROLS, *PROBED) for run in analysed(name, records)),
    ]
    yield [run for win in wins(records) for name in ("erm", win) for run in runs(name, records, FRESH_SEEDS)]
