"""The tables of the study `shortcuts`."""

from evil_lib.studies.records import Records
from evil_lib.studies.settings import BAR, SCENES, STYLE, UNBIASED_STYLE
from evil_lib.studies.shortcuts import COMPARED, ERM_ON_SCENES, SEARCHES, runs_of
from evil_lib.studies.tables import Rows, searched, spread, table

WORST = "worst_group_accuracy"


@table("Method", "Group labels", "Test (%)", "Worst group (%) ± sd", "Gain over ERM", "Lead of `rebalance`")
def shortcuts_style(records: Records) -> Rows:
    erm, ours = (runs_of(STYLE, name, records) for name in ("erm", "rebalance"))
    for name in COMPARED[STYLE]:
        runs = runs_of(STYLE, name, records)
        yield (
            f"`{name}`",
            "**yes**" if any(record.get("uses_groups") for record in records.of(runs)) else "no",
            records.percent(runs),
            spread(records, runs, WORST),
            "" if name == "erm" else records.gain(runs, erm, measure=WORST),
            "" if name == "rebalance" else records.gain(ours, runs, measure=WORST),
        )


@table("Data", "ERM's options", "ERM (%) ± sd", "`rebalance` (%) ± sd", "Gain [95% interval]")
def shortcuts_others(records: Records) -> Rows:
    for data in (SCENES, BAR, UNBIASED_STYLE):
        for rival in COMPARED[data][:-1]:
            erm, ours = (runs_of(data, name, records) for name in (rival, "rebalance"))
            scores = spread(records, erm), spread(records, ours), records.gain(ours, erm)
            tuned = "tuned on scenes" if data == BAR else "tuned"
            yield data, tuned if rival == "erm" else "defaults", *scores


@table("Data", "Method", "Development score (%)")
def shortcuts_tuning(records: Records) -> Rows:
    return searched(records, [*SEARCHES.values(), ERM_ON_SCENES])
