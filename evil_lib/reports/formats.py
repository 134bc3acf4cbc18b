"""A comparison as text. Names come from users' folders and code, and stay text in every format."""

import re
from collections.abc import Callable
from typing import Literal

import pandas as pd

from data_prep.support.errors import InputError
from data_prep.support.options import convert

Format = Literal["markdown", "latex", "csv"]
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
        return table.reset_index().map(not_a_formula).to_csv(index=False, lineterminator="\n")
    notes = [*table.attrs.get("notes", []), LEGEND]
    cells = readable(table)
    if chosen == "markdown":
        header, *rows = _lines(cells, _markdown, " | ")
        lines = [f"| {line} |" for line in (header, " | ".join(["---"] * len(cells.columns)), *rows)]
        return "\n".join([*lines, "", *map(_markdown, notes)]) + "\n"
    header, *rows = (f"{line} \\\\" for line in _lines(cells, _latex, " & "))
    opening = f"\\begin{{tabular}}{{{'l' * len(cells.columns)}}}"
    lines = [opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, "", *map(_latex, notes)]) + "\n"


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The cells as people read them."""
    seeds = [name for name in table if name.startswith("seed ")]
    rows = []
    for row in table.reset_index().to_dict("records"):
        difference = _percent(row["difference"], "+")
        if pd.notna(row["difference_low"]):
            difference += (
                f" [{_percent(row['difference_low'], '+')}, {_percent(row['difference_high'], '+')}]"
            )
        spread = f" ± {_percent(row['test_sd'])}" if pd.notna(row["test_sd"]) else ""
        rows.append(
            {
                **{name.capitalize(): row[name] for name in table.index.names},
                "Selection": row["selection"]
                + (f"; best of {row['trials']} trials" if row["trials"] > 1 else ""),
                "Density": f"{row['density']:.2f}",
                "Validation": _percent(row["validation_accuracy"]),
                "Worst group": _percent(row["worst_group_accuracy"]),
                "Test ± sd": _percent(row["test_accuracy"]) + spread,
                "Difference": "baseline" if row["method"] == row["baseline"] else difference,
                f"Test, seeds {' '.join(name[5:] for name in seeds)}": " ".join(
                    _percent(row[s]) for s in seeds
                ),
            }
        )
    return pd.DataFrame(rows)


def _percent(value: float, sign: str = "") -> str:
    return "n/a" if pd.isna(value) else f"{100 * value:{sign}.1f}"


def _lines(cells: pd.DataFrame, escape: Callable[[str], str], between: str) -> list[str]:
    return [between.join(map(escape, row)) for row in (cells.columns, *cells.to_numpy())]


def _markdown(text: str) -> str:
    # An underscore inside a word, and brackets that no link follows, mean nothing.
    special = r"[\\`*|<>$&~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return "".join(LATEX.get(symbol, symbol) for symbol in " ".join(text.split()))


def not_a_formula(cell: object) -> object:
    """A spreadsheet would run text that starts like one."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
