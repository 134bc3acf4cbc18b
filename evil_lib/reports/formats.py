"""A comparison as text. Names come from users' folders and code, and stay text in every format."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

import pandas as pd

from data_prep.support.errors import InputError
from data_prep.support.options import convert
from evil_lib.reports import layouts
from evil_lib.reports.layouts import MARK, NOT_RUN, Grid

Format = Literal["markdown", "latex", "csv"]
LAYOUTS = {"full": layouts.full, "paper": layouts.paper}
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
    MARK: r"\dag{}",
}


def render(table: pd.DataFrame, format: str = "markdown", layout: str = "full") -> str:
    """What `compare` returned, as `markdown`, `latex` (which needs booktabs) or `csv` (unrounded fractions).

    The `paper` layout has the methods down, the test domains and their average across, and the mean test
    accuracy ± its standard error in each cell. In both, an accuracy has its interval and its count of images.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> render(evil_lib.compare(data, ["erm"], seeds=1, steps=2, width=2), "csv").split(",")[:4]
    ['method', 'baseline', 'trials', 'selection']
    """
    chosen = convert("format", format, Format)
    arrange = LAYOUTS[convert("layout", layout, Literal["full", "paper"])]
    if not isinstance(table, pd.DataFrame) or not {"baseline", "selection", "difference"} <= set(table):
        raise InputError("render takes the table that compare returns, with all its columns.")
    if table.empty:
        raise InputError("The table has no rows.")
    if chosen == "csv":
        if arrange is not layouts.full:
            raise InputError("The paper's layout is for markdown and latex. A CSV always has every column.")
        return as_csv(table.reset_index())
    grid, escaped = (_markdown_grid, _markdown) if chosen == "markdown" else (_latex_grid, _latex)
    text = ""
    for item in arrange(table):
        if isinstance(item, Grid):
            text = (
                text.rstrip("\n")
                + "\n\n"
                + f"{escaped(item.title)}\n\n" * bool(item.title)
                + f"{grid(item)}\n\n"
            )
        else:
            text += f"{escaped(item)}\n"
    return text.strip("\n") + "\n"


def _markdown_grid(grid: Grid) -> str:
    return markdown([*map(_markdown, grid.header)], (map(_markdown, row) for row in grid.rows))


def _latex_grid(grid: Grid) -> str:
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (grid.header, *grid.rows))
    opening = f"\\begin{{tabular}}{{{('c' * grid.centred).rjust(len(grid.header), 'l')}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"])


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
    """A spreadsheet would run text that starts like one. A plain number, such as the class -1, is none."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*(?![+-][0-9.]+\Z)[=+@-]", cell) else cell
