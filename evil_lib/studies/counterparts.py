"""The papers' tables, with our figures beside theirs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from evil_lib.runs.spec import RunSpec
from evil_lib.studies import (
    baselines,
    comparison,
    readings,
    rebalancing,
    regimes,
    shortcut_tables,
    shortcuts,
    tables,
    trial_tables,
)
from evil_lib.studies.claims.evil import DEPTHS, PAIRED_ON_PACS, under_evil
from evil_lib.studies.papers import BENCHMARKS, GRID, ROTATED, SPARSITIES, at_sparsity, search, tuned
from evil_lib.studies.published import EVIL_COLUMNS, SFP_COLUMNS, published
from evil_lib.studies.records import Records
from evil_lib.tables.formats import NOT_RUN

HEADING = """# The papers' tables, and ours

A cell has our mean test accuracy in percent and, in brackets, the paper's for the column named. Ours
are from far smaller networks and runs, so compare the differences within a column, and not the levels.
`evil claims` gives the scale, the intervals, and the command that runs what is missing. The papers' figures
are in evil_lib/studies/published.json. In SFP's table, `mrm` is the real MRM for us; the paper's
code has a penalty on all samples there. Our methods are tuned, as the last section lists, except on PACS.

The later sections have the details behind the manual's pages on results and on rebalancing, which give each
study's method. In a list of trials, the bold one was chosen. Precision and recall compare a method's flags
with the images whose colour is not their class's.
"""
# A section's study, and its tables.
DETAILS: dict[str, tuple[Any, ...]] = {
    "The published baselines": (baselines.study, baselines.sfp_baseline, baselines.evil_baseline),
    "Other readings and settings": (readings.study, trial_tables.further_readings),
    "Rebalance beside JTT and LfF, over three seeds": (rebalancing.on_digits, tables.rebalance_baselines),
    "What each piece of rebalance adds": (rebalancing.on_digits, tables.rebalance_designs),
    "Inferred domains": (rebalancing.on_digits, tables.inferred_domains),
    "Rebalance from scratch on objects": (rebalancing.on_photographs, tables.rebalance_photographs),
    "Tuning the rivals of rebalance": (
        shortcuts.study,
        tables.rebalance_tuning,
        shortcut_tables.shortcuts_tuning,
    ),
    "Tuning at the default scale": (comparison.study, tables.tuning),
}


class Counterpart(NamedTuple):
    name: str  # in published.json
    columns: Mapping[str, str]  # for each of our settings, the paper's column
    runs: Callable[[str, str], Sequence[RunSpec]]  # of a setting and a method
    measure: str = "test_accuracy"

    def table(self, records: Records, methods: Sequence[str] = ()) -> str:
        theirs = published(self.name)

        def cell(setting: str, method: str) -> str:
            wanted = self.runs(setting, method)
            ours = records.percent(wanted, self.measure) if not records.lacks(wanted) else None
            printed = theirs[self.columns[setting]][method]
            return f"{NOT_RUN if ours is None else format(ours, '.1f')} ({printed:.1f})"

        header = ["Method", *(f"{setting} ({column})" for setting, column in self.columns.items())]
        rows = (
            [f"`{method}`", *(cell(setting, method) for setting in self.columns)]
            for method in methods or theirs.index
        )
        return tables.with_counts(header, rows, records)


def all_counterparts(records: Records) -> Iterator[Counterpart]:
    def usual(setting: str, method: str) -> Sequence[RunSpec]:
        if method == "unbiased":
            return tuned(f"{setting}, unbiased", "erm", records)
        if setting == "PACS" and method not in (*PAIRED_ON_PACS, *map(under_evil, PAIRED_ON_PACS)):
            return []
        return tuned(setting, method, records)

    yield Counterpart("EVIL Table 1", EVIL_COLUMNS, usual)
    on_mnist = {setting: EVIL_COLUMNS[setting] for setting in BENCHMARKS}
    for share in SPARSITIES:
        runs = partial(at_sparsity, percent=share, records=records)
        yield Counterpart(f"EVIL Table 2, {share}%", on_mnist, runs)
    yield Counterpart("EVIL Table 3", {f"rotated, {network}": network for network in DEPTHS}, usual)
    columns = {ROTATED: "Average", "PACS": "PACS"}
    yield Counterpart("EVIL Table 4, ID", columns, usual, "validation_accuracy")
    yield Counterpart("EVIL Table 4, OOD", columns, usual)
    yield Counterpart("EVIL Table 5", columns, usual)
    yield Counterpart("SFP Table 1", SFP_COLUMNS, usual)


def headline(name: str, methods: Sequence[str], records: Records) -> str:
    return next(each for each in all_counterparts(records) if each.name == name).table(records, methods)


def runs_behind(records: Records) -> list[RunSpec]:
    return [
        run
        for table in all_counterparts(records)
        for setting in table.columns
        for method in published(table.name).index
        for run in table.runs(setting, method)
    ]


def tuning(records: Records) -> str:
    searches = (search(setting, part, records) for setting in (*BENCHMARKS, *SFP_COLUMNS) for part in GRID)
    rows = tables.searched(records, (each for each in searches if records.of(each.runs())))
    header = ["Data", "Method", "Balanced validation accuracy (%)"]
    return f"## Our tuning\n\n{tables.with_counts(header, rows, records)}\n"


def further_studies(records: Records) -> Iterator[str]:
    if regimes.wins(records):
        yield f"## The map's wins, on fresh seeds\n\n{regimes.confirmations(records)}\n"
    if regimes.confirmed_wins(records):
        yield f"## The controls of the wins that held\n\n{regimes.win_controls(records)}\n"
    for title, larger in trial_tables.with_records(records):
        yield f"## {title}\n\n{larger(records)}\n"
    for title, (study, *shown) in DETAILS.items():
        if any(map(records.of, study(records))):
            yield "\n\n".join([f"## {title}", *(table(records) for table in shown)]) + "\n"


def counterparts(records: Records) -> str:
    sections = (f"## {each.name}\n\n{each.table(records)}\n" for each in all_counterparts(records))
    return "\n".join([HEADING, *sections, *further_studies(records), tuning(records)])
