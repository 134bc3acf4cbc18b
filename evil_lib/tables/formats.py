"""A comparison as rows of plain text: in full, or as the papers of this field print it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import pandas as pd

from data_prep.support.errors import InputError
from data_prep.support.options import convert
from evil_lib.tables.comparison import BETWEEN_SEEDS, NO_WIDTH, from_columns

NOT_RUN = "not run"
FULL_LEGEND = (
    "Accuracies are in percent, each with the 95% interval that its count of images allows, "
    "and sd is the standard deviation over seeds. "
    "The difference is paired by seed, with Student's 95% interval."
)
PAPER_LEGEND = (
    "Test accuracy in percent: the mean over seeds ± its standard error, "
    "and the 95% interval that the count of images allows."
)
BALANCED = "The test set's classes are uneven. Balanced accuracy is the mean of the classes' own accuracies."
MARK = "†"
USES_GROUPS = f"{MARK} Saw group labels, in training or in model selection. Unmarked rows did not."
BY_CLASS = "Worst-group accuracy is only by class{}: the test set has no finer groups."
Row = dict[str, Any]


class Grid(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    centred: int = 0  # how many of the last columns are


Page = list[Grid | str]  # tables, and lines of notes


def full(table: pd.DataFrame) -> Page:
    """A row for each setting and method, with every measure."""
    rows = table.reset_index().to_dict("records")
    by_class = [row for row in rows if row.get("worst_group_by_class") is True]
    everywhere = len(by_class) == len(rows)
    worst = "Worst group (by class)" if everywhere else "Worst group"
    cells = [_readable(row, table.index.names, worst, _uneven(rows)) for row in rows]
    where = (
        "" if everywhere else " in " + "; ".join(dict.fromkeys(row.get("setting", "") for row in by_class))
    )
    return [
        Grid("", list(cells[0]), [list(row.values()) for row in cells]),
        *table.attrs.get("notes", []),
        *[BY_CLASS.format(where)] * bool(by_class),
        *_about_classes(rows),
        *_marks(rows),
        FULL_LEGEND,
        *_winners(rows, table.index.names),
    ]


def paper(table: pd.DataFrame) -> Page:
    """Methods down, and the test domains and their average across. Each dataset has a table of its own."""
    rows, places = table.reset_index().to_dict("records"), table.attrs.get("places", {})
    families: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        row.setdefault("setting", next(iter(places)) if len(places) == 1 else None)
        if row["setting"] not in places:
            raise InputError("The paper's layout needs a table as compare returned it, or rows of one.")
        families[places[row["setting"]][0]][row["method"]].append(row)
    page: Page = []
    for family, methods in families.items():
        columns = [setting for setting in places if any(_on(setting, runs) for runs in methods.values())]
        body = [[_marked(runs), *(_mean(_on(each, runs)) for each in columns)] for runs in methods.values()]
        header = ["Method", *(places[setting][1] for setting in columns)]
        members = [row for runs in methods.values() for row in runs]
        images = pd.DataFrame(members).groupby("setting").test_images.min()[columns]
        if images.notna().any():
            body.append(["Test images", *("n/a" if pd.isna(count) else f"{count:,.0f}" for count in images)])
        page.append(Grid(family if len(places) > 1 else "", header, body, len(columns)))
        if _uneven(members):
            balanced = [
                [_marked(runs), *(_balanced(_on(each, runs)) for each in columns)]
                for runs in methods.values()
            ]
            page.append(Grid("Balanced accuracy", header, balanced, len(columns)))
        page += _protocols(methods)
    notes = [note for note in table.attrs.get("notes", []) if note != NO_WIDTH]  # it is about differences
    return [
        *page,
        *notes,
        *_about_classes(rows),
        *_marks(rows),
        PAPER_LEGEND,
        *_winners(rows, table.index.names),
    ]


def counted(name: str, row: Row, spread: str = "") -> str:
    """One of a row's accuracies in percent, with its interval and its count of images if they are known."""
    found = from_columns(name, row)
    text = _percent(found.accuracy) + spread
    return text if pd.isna(found.low) else f"{text} {found.interval()} of {found.images:,.0f}"


def _readable(row: Row, levels: Sequence[str], worst: str, balanced: bool) -> dict[str, str]:
    seeds = {name[5:]: _percent(value) for name, value in row.items() if name.startswith("seed ")}
    mean, low, high = (_percent(row[f"difference{end}"], "+") for end in ("", "_low", "_high"))
    difference = f"{mean} [{low}, {high}]" if pd.notna(row["difference_low"]) else mean
    spread = f" ± {_percent(row['test_sd'])}" if pd.notna(row["test_sd"]) else ""
    return {name.capitalize(): row[name] for name in levels} | {
        "Method": _marked([row]),
        "Selection": _selection(row),
        "Density": f"{row['density']:.2f}",
        "Validation": counted("validation", row),
        worst: counted("worst_group", row),
        "Test ± sd": counted("test", row, spread),
        **({"Balanced test": _balanced(row)} if balanced else {}),
        "Difference": "baseline" if row["method"] == row["baseline"] else difference,
        f"Test, seeds {' '.join(seeds)}": " ".join(seeds.values()),
    }


def _on(setting: str, rows: Sequence[Row]) -> Row | None:
    return next((row for row in rows if row["setting"] == setting), None)


def _mean(row: Row | None) -> str:
    if row is None:
        return NOT_RUN
    error = row["test_sd"] / math.sqrt(row["seeds"])
    spread = f" ± {_percent(error)}" if pd.notna(error) else ""
    return f"{_percent(row['test_accuracy'])}{spread} {from_columns('test', row).interval()}".strip()


def _balanced(row: Row | None) -> str:
    if row is None:
        return NOT_RUN
    found = from_columns("balanced_test", row)
    return f"{_percent(found.accuracy)} {found.interval()}".strip()


def _uneven(rows: Sequence[Row]) -> bool:
    return any(row.get("uneven_classes") is True for row in rows)


def _about_classes(rows: Sequence[Row]) -> list[str]:
    """The notes on uneven and on untested classes."""
    notes = [BALANCED] if _uneven(rows) else []
    for row in rows:
        if (names := row.get("untested_classes")) and isinstance(names, str):
            where = f" in {row['setting']}" if row.get("setting") else ""
            notes.append(f"Not tested{where}, for want of test images: {names}.")
    return list(dict.fromkeys(notes))


def _protocols(methods: dict[str, list[Row]]) -> list[str]:
    """What the paper's layout has no column for, said once where the methods agree."""
    alike = defaultdict(list)
    for method, rows in methods.items():
        seeds = " or ".join(map(str, sorted({row["seeds"] for row in rows})))
        alike[f"Seeds: {seeds}. Selection: {' or '.join(dict.fromkeys(map(_selection, rows)))}."].append(
            method
        )
    return [f"For {', '.join(names)}. " * (len(alike) > 1) + text for text, names in alike.items()]


def _winners(rows: Sequence[Row], levels: Sequence[str]) -> list[Grid]:
    body = [
        [*(row[name] for name in levels[:-1]), _marked([row]), *winner.removeprefix("seed ").split(": ", 1)]
        for row in rows
        if isinstance(row.get("winners"), str)
        for winner in row["winners"].split(BETWEEN_SEEDS)
    ]
    header = [*(name.capitalize() for name in levels), "Seed", "Best trial and its values"]
    return [Grid("What won the search", header, body)] if body else []


def _marked(rows: Sequence[Row]) -> str:
    return rows[0]["method"] + f" {MARK}" * bool(_marks(rows))


def _marks(rows: Sequence[Row]) -> list[str]:
    return [USES_GROUPS] * any(row.get("uses_groups") is True for row in rows)


def _selection(row: Row) -> str:
    return row["selection"] + (f"; best of {row['trials']} trials" if row["trials"] > 1 else "")


def _percent(value: float, sign: str = "") -> str:
    return "n/a" if pd.isna(value) else f"{100 * value:{sign}.1f}"


Format = Literal["markdown", "latex", "csv"]
LAYOUTS = {"full": full, "paper": paper}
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
        if arrange is not full:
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
