"""The tables of the study `shortcuts`."""

from statistics import fmean, stdev

from evil_lib.reports.statistics import Effect, differences
from evil_lib.studies.records import Records
from evil_lib.studies.settings import BAR, SCENES, STYLE, UNBIASED_STYLE
from evil_lib.studies.shortcuts import COMPARED, ERM_ON_SCENES, SEARCHES, runs_of
from evil_lib.studies.tables import Rows, searched, table

WORST, MEAN = "worst_group_accuracy", "test_accuracy"


def points(setting: str, name: str, measure: str, records: Records) -> dict[int, float]:
    by_seed = records.by_seed(runs_of(setting, name, records), measure)
    return {seed: 100 * value for seed, value in by_seed.items()}


def lead(setting: str, name: str, rival: str, measure: str, records: Records) -> Effect | None:
    paired = differences(*(points(setting, each, measure, records) for each in (name, rival)))
    return Effect.of(paired.values()) if len(paired) > 1 else None


def spread(setting: str, name: str, measure: str, records: Records) -> str | None:
    values = points(setting, name, measure, records).values()
    return f"{fmean(values):.1f} ± {stdev(values):.1f}" if len(values) > 1 else None


@table("Method", "Group labels", "Test (%)", "Worst group (%) ± sd", "Gain over ERM", "Lead of `rebalance`")
def shortcuts_style(records: Records) -> Rows:
    for name in COMPARED[STYLE]:
        runs = runs_of(STYLE, name, records)
        yield (
            f"`{name}`",
            "**yes**" if any(record.get("uses_groups") for record in records.of(runs)) else "no",
            records.percent(runs),
            spread(STYLE, name, WORST, records),
            "" if name == "erm" else lead(STYLE, name, "erm", WORST, records),
            "" if name == "rebalance" else lead(STYLE, "rebalance", name, WORST, records),
        )


@table("Data", "ERM's options", "ERM (%) ± sd", "`rebalance` (%) ± sd", "Gain [95% interval]")
def shortcuts_others(records: Records) -> Rows:
    for data in (SCENES, BAR, UNBIASED_STYLE):
        for rival in COMPARED[data][:-1]:
            yield (
                data,
                "tuned" if rival == "erm" else "defaults",
                *(spread(data, name, MEAN, records) for name in (rival, "rebalance")),
                lead(data, "rebalance", rival, MEAN, records),
            )


@table("Data", "Method", "Development score (%)")
def shortcuts_tuning(records: Records) -> Rows:
    return searched(records, [*SEARCHES.values(), ERM_ON_SCENES])
