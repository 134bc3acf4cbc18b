"""The runs at the papers' own scale, in order of value. They need a GPU."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from evil_lib.methods import parse_method
from evil_lib.runs.spec import RunSpec
from evil_lib.studies.records import Records, over_folds
from evil_lib.studies.settings import FULL_BACKGROUNDS, FULL_COLORED, FULL_ROTATED, PACS_50

SEEDS, FRESH_SEEDS = range(3), range(3, 6)  # EVIL reports three trials
UNBIASED = f"{FULL_BACKGROUNDS}, unbiased"
MOD = "sfp-released-all-samples"  # what SFP's code runs for the paper's MRM
AS_PUBLISHED: dict[str, dict[str, Any]] = {
    "evil": {"swap_period": 300, "score_samples": 16},
    "evil-released": {"sparsity": 0.4},  # its code keeps the 60% that the paper removes
    **{name: {"gate_weight": 5.0} for name in ("sfp-released", MOD)},
}
EVIL_BENCHMARKS = (PACS_50, FULL_ROTATED, FULL_COLORED)
SFP_METHODS = ("erm", "sfp-released", MOD, "sfp")
SFP_OBJECTIVES = ("irm", "rex", "dro")
MAIN_SCRIPTS_DECAY = over_folds(FULL_BACKGROUNDS, "erm", SEEDS[:1], weight_decay=0.2)


def runs(benchmark: str, method: str, seeds: Iterable[int] = SEEDS) -> list[RunSpec]:
    return over_folds(benchmark, method, seeds, **AS_PUBLISHED.get(parse_method(method)[0], {}))


def in_pairs(benchmark: str, methods: Iterable[str], seeds: Iterable[int] = SEEDS) -> list[RunSpec]:
    """Every method of one seed and fold before the next, so that a study that stops leaves whole pairs."""
    each = [runs(benchmark, method, seeds) for method in methods]
    return [run for together in zip(*each, strict=True) for run in together]


def finished(benchmark: str, methods: Sequence[str], records: Records) -> list[list[RunSpec]]:
    return records.finished([runs(benchmark, method) for method in methods])


def wins(records: Records) -> Iterator[tuple[str, str]]:
    contenders = [(each, method) for each in EVIL_BENCHMARKS for method in ("evil", "evil-released")]
    for benchmark, method in [*contenders, (FULL_BACKGROUNDS, "sfp-released"), (FULL_BACKGROUNDS, "sfp")]:
        if (gain := records.gain(*finished(benchmark, (method, "erm"), records))) and gain.low > 0:
            yield benchmark, method


def study(records: Records) -> Iterator[list[RunSpec]]:
    pair = ("erm", "evil")
    yield [
        *in_pairs(PACS_50, pair, SEEDS[:1]),
        *in_pairs(FULL_BACKGROUNDS, SFP_METHODS),
        *MAIN_SCRIPTS_DECAY,
        *in_pairs(FULL_ROTATED, pair, SEEDS[:1]),
        *in_pairs(FULL_COLORED, pair),
    ]
    yield [
        *(run for benchmark in EVIL_BENCHMARKS for run in runs(benchmark, "evil-released", SEEDS[:1])),
        *runs(UNBIASED, "erm"),
        *(run for benchmark in EVIL_BENCHMARKS for run in in_pairs(benchmark, (*pair, "evil-released"))),
        *(
            run
            for objective in SFP_OBJECTIVES
            for run in in_pairs(
                FULL_BACKGROUNDS, (objective, f"sfp-released+{objective}", f"{MOD}+{objective}")
            )
        ),
    ]
    yield [run for data, method in wins(records) for run in in_pairs(data, ("erm", method), FRESH_SEEDS)]
