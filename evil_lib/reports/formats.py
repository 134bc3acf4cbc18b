"""A comparison as text. Names come from users' folders and code, and stay text in every format."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import pandas as pd

from data_prep.support.errors import InputError
from data_prep.support.options import convert

Format = Literal["markdown", "latex", "csv"]
NOT_RUN = "not run"
LEGEND = (
    "Accuracies are in percent, and sd is the standard deviation over seeds. "
    "The difference is paired by seed, with Student's 95% interval."
)
LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # a line break before them would take them for its own
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def render(table: pd.DataFrame, format: str = "markdown") -> str:
    """What `compare` returned, as `markdown`, `latex` (which needs booktabs) or `csv` (unrounded fractions).

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> render(evil_lib.compare(data, ["erm"], seeds=1, steps=2, width=2), "csv").split(",")[:4]
    ['method', 'baseline', 'trials', 'selection']
    """
    chosen = convert("format", format, Format)
    if not isinstance(table, pd.DataFrame) or not {"baseline", "selection", "difference"} <= set(table):
        raise InputError("render takes the table that compare returns, with all its columns.")
    if chosen == "csv":
        return as_csv(table.reset_index())
    notes = [*table.attrs.get("notes", []), LEGEND]
    cells = pd.DataFrame(_readable(row, table.index.names) for row in table.reset_index().to_dict("records"))
    if chosen == "markdown":
        body = markdown([_markdown(name) for name in cells], cells.map(_markdown).to_numpy())
        return "\n".join([body, "", *map(_markdown, notes)]) + "\n"
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (cells.columns, *cells.to_numpy()))
    opening = f"\\begin{{tabular}}{{{'l' * len(cells.columns)}}}"
    lines = [opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, "", *map(_latex, notes)]) + "\n"


def _readable(row: dict[str, Any], levels: Sequence[str]) -> dict[str, str]:
    seeds = {name[5:]: _percent(value) for name, value in row.items() if name.startswith("seed ")}
    mean, low, high = (_percent(row[f"difference{end}"], "+") for end in ("", "_low", "_high"))
    difference = f"{mean} [{low}, {high}]" if pd.notna(row["difference_low"]) else mean
    spread = f" ± {_percent(row['test_sd'])}" if pd.notna(row["test_sd"]) else ""
    return {name.capitalize(): row[name] for name in levels} | {
        "Selection": row["selection"] + (f"; best of {row['trials']} trials" if row["trials"] > 1 else ""),
        "Density": f"{row['density']:.2f}",
        "Validation": _percent(row["validation_accuracy"]),
        "Worst group": _percent(row["worst_group_accuracy"]),
        "Test ± sd": _percent(row["test_accuracy"]) + spread,
        "Difference": "baseline" if row["method"] == row["baseline"] else difference,
        f"Test, seeds {' '.join(seeds)}": " ".join(seeds.values()),
    }


def _percent(value: float, sign: str = "") -> str:
    return "n/a" if pd.isna(value) else f"{100 * value:{sign}.1f}"


def markdown(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """The cells are Markdown already. A number gets one decimal, and None is what was not run."""

    def cell(value: object) -> str:
        return NOT_RUN if value is None else f"{value:.1f}" if isinstance(value, float) else f"{value}"

    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in (header, ["---"] * len(header), *rows))


def _markdown(text: str) -> str:
    # An underscore inside a word, and brackets that no link follows, mean nothing.
    special = r"[\\`*|<>$&~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return "".join(LATEX.get(symbol, symbol) for symbol in " ".join(text.split()))


def as_csv(table: pd.DataFrame) -> str:
    words = table.select_dtypes(exclude=["number", "bool"])
    return table.assign(**words.map(not_a_formula)).to_csv(index=False, lineterminator="\n")


def not_a_formula(cell: object) -> object:
    """A spreadsheet would run text that starts like one."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
