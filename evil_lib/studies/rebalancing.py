"""The study of `rebalance`: its tuning and its baselines', the comparisons, and the inferred domains."""

from collections.abc import Iterator

from evil_lib.studies.records import Cell, Records
from evil_lib.studies.settings import TUNING
from evil_lib.studies.tuning import Search

STRONG, EXTREME = "digit 1.0, 0.9", "digit 0.99, 0.99"
SEEDS, FEWER_SEEDS = range(5), range(3)
ERM = Search(
    STRONG + TUNING,
    "erm",
    [
        {},
        *({"lr": lr} for lr in (0.001, 0.006)),
        *({"weight_decay": decay} for decay in (0.0001, 0.001, 0.01)),
        *({"optimizer": "sgd", "lr": lr} for lr in (0.01, 0.05)),
    ],
)


def tuning(_: Records) -> Iterator[list[Cell]]:
    yield ERM.cells()
