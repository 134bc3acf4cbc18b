"""A corner of the study `shortcuts` that a CPU can afford: small images, few seeds, and no tuning."""

from collections.abc import Iterator

from evil_lib.runs.spec import RunSpec
from evil_lib.studies.records import Records, over_seeds
from evil_lib.studies.settings import SMALL_BAR, SMALL_SCENES, SMALL_STYLE
from evil_lib.studies.tables import Rows, table

SEEDS = {SMALL_STYLE: range(2), SMALL_BAR: range(1), SMALL_SCENES: range(1)}
COMPARED = [
    *((SMALL_STYLE, method) for method in ("erm", "rebalance", "group-balance")),
    *((setting, method) for setting in (SMALL_BAR, SMALL_SCENES) for method in ("erm", "rebalance")),
]


def study(records: Records) -> Iterator[list[RunSpec]]:
    yield [run for setting, method in COMPARED for run in over_seeds(setting, method, SEEDS[setting])]


@table("Data", "Method", "Validation (%)", "Test (%)", "Worst group (%)")
def shortcuts_on_a_cpu(records: Records) -> Rows:
    """With so few seeds, each one's figure says more than an interval would."""
    for setting, method in COMPARED:
        found = records.of(over_seeds(setting, method, SEEDS[setting]))
        mark = ", with group labels" * any(record.get("uses_groups") for record in found)
        figures = [
            ", ".join(f"{100 * record[measure]:.1f}" for record in found) or None
            for measure in ("validation_accuracy", "test_accuracy", "worst_group_accuracy")
        ]
        # BAR has no groups, and those of Scene-object have an image or two.
        yield setting, f"`{method}`{mark}", *figures[:2], figures[2] if setting == SMALL_STYLE else ""
