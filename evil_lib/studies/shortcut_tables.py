"""The tables of the study `shortcuts`."""

from statistics import stdev

from evil_lib.reports.statistics import Effect, differences
from evil_lib.studies.records import Records
from evil_lib.studies.settings import BAR, SCENES, STYLE, UNBIASED_STYLE
from evil_lib.studies.shortcuts import COMPARED, DEFAULT_ERM, ERM_ON_SCENES, SEARCHES, runs_of
from evil_lib.studies.tables import Rows, searched, table

WORST, MEAN = "worst_group_accuracy", "test_accuracy"
GAIN = "Gain over ERM [95% interval]"


def points(setting: str, name: str, measure: str, records: Records) -> dict[int, float]:
    by_seed = records.by_seed(runs_of(setting, name, records), measure)
    return {seed: 100 * value for seed, value in by_seed.items()}


def lead(setting: str, name: str, rival: str, measure: str, records: Records) -> Effect | None:
    paired = differences(*(points(setting, each, measure, records) for each in (name, rival)))
    return Effect.of(paired.values()) if len(paired) > 1 else None


def compared(setting: str, measure: str, records: Records) -> Rows:
    """A row a method: its name, if it saw groups, the measure, its gain, and the other measure."""
    for name in COMPARED[setting]:
        runs, values = runs_of(setting, name, records), points(setting, name, measure, records).values()
        marked = any(record.get("uses_groups") for record in records.of(runs))
        yield (
            "`erm`, not tuned" if name == DEFAULT_ERM else f"`{name}`",
            "**yes**" if marked else "no",
            f"{records.percent(runs, measure):.1f} ± {stdev(values):.1f}" if len(values) > 1 else None,
            "" if name == "erm" else lead(setting, name, "erm", measure, records),
            records.percent(runs, MEAN if measure == WORST else WORST),
        )


@table("Method", "Group labels", "Worst group (%) ± sd", GAIN, "Test (%)")
def shortcuts_style(records: Records) -> Rows:
    return compared(STYLE, WORST, records)


@table("Data", "Method", "Group labels", "Test (%) ± sd", GAIN)
def shortcuts_others(records: Records) -> Rows:
    return (
        (data, *row[:-1]) for data in (UNBIASED_STYLE, SCENES, BAR) for row in compared(data, MEAN, records)
    )


@table("Data", "Method", "Worst group (%)")
def shortcuts_tuning(records: Records) -> Rows:
    return searched(records, [*SEARCHES.values(), ERM_ON_SCENES])
