"""The papers' tables, with our figures beside theirs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from evil_lib.studies.claims.evil import DEPTHS
from evil_lib.studies.effects import percent
from evil_lib.studies.papers import BACKGROUNDS, BENCHMARKS, ROTATED, SPARSITIES, at_sparsity, tuned
from evil_lib.studies.published import EVIL_COLUMNS, SFP_COLUMNS, published
from evil_lib.studies.records import Cell, Records
from evil_lib.studies.tables import NOT_RUN, markdown

HEADING = """# The papers' tables, and ours

A cell has our mean test accuracy in percent and, in brackets, the paper's for the column named. Ours
are from far smaller networks and runs, so compare the differences within a column, and not the levels.
`evil claims` gives the scale, the intervals, and the command that runs what is missing.
"""


def beside(
    name: str,
    columns: Mapping[str, str],
    runs: Callable[[str, str], Sequence[Cell]],
    records: Records,
    measure: str = "test_accuracy",
) -> str:
    def cell(setting: str, method: str) -> str:
        wanted = runs(setting, method)
        ours = (
            f"{percent(records, wanted, measure):.1f}"
            if wanted and all(map(records.get, wanted))
            else NOT_RUN
        )
        return f"{ours} ({published(name).loc[method, columns[setting]]:.1f})"

    header = ["Method", *(f"{setting} ({column})" for setting, column in columns.items())]
    rows = (
        [f"`{method}`", *(cell(setting, method) for setting in columns)] for method in published(name).index
    )
    return f"## {name}\n\n{markdown(header, rows)}\n"


def sections(records: Records) -> Iterator[str]:
    usual = partial(tuned, records=records)

    def with_ceiling(setting: str, method: str) -> Sequence[Cell]:
        if method != "unbiased":
            return usual(setting, method)
        return usual(f"{setting}, unbiased", "erm") if setting == BACKGROUNDS else []

    yield beside("EVIL Table 1", EVIL_COLUMNS, usual, records)
    on_mnist = {setting: EVIL_COLUMNS[setting] for setting in BENCHMARKS}
    for share in SPARSITIES:
        yield beside(
            f"EVIL Table 2, {share}%", on_mnist, partial(at_sparsity, percent=share, records=records), records
        )
    yield beside("EVIL Table 3", {f"rotated, {network}": network for network in DEPTHS}, usual, records)
    columns = {ROTATED: "Average", "PACS": "PACS"}
    yield beside("EVIL Table 4, ID", columns, usual, records, "validation_accuracy")
    yield beside("EVIL Table 4, OOD", columns, usual, records)
    yield beside("EVIL Table 5", columns, usual, records)
    yield beside("SFP Table 1", SFP_COLUMNS, with_ceiling, records)


def counterparts(records: Records) -> str:
    return "\n".join([HEADING, *sections(records)])
