"""Source code, comparisons and diagrams, as a notebook shows them."""

import base64
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterable
from typing import Any

import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from data_prep.support.errors import unknown
from evil_lib.plots.ideas import FLOWS, flow
from evil_lib.plots.style import add_note, render
from evil_lib.runs.run import Run
from evil_lib.studies import pages
from evil_lib.studies.claims import CLAIMS, as_markdown
from evil_lib.studies.figures import FIGURES
from evil_lib.studies.records import Records
from evil_lib.tables.comparison import summarise
from evil_lib.tables.formats import counted
from evil_lib.tables.tidy import scores

EXAMPLE = re.compile(r'\s*>>> .*?"""', re.DOTALL)  # the end of a docstring; a lesson brings its own examples


def show_source(*names: str) -> None:
    """Show the code that really runs, by dotted name, as in `evil_lib.methods.sparsity.evil.swap_share`.

    >>> show_source("evil_lib.methods.sparsity.evil.swap_share")
    <IPython.core.display.Markdown object>
    """
    sources = [textwrap.dedent(inspect.getsource(pkgutil.resolve_name(name))) for name in names]
    display(Markdown("```python\n" + EXAMPLE.sub('"""', "\n\n".join(sources)) + "```"))


def show_figure(figure: Figure, name: str) -> None:
    # Colab's IPython 7 has no `alt` argument.
    display(Image(render(figure, "png", dpi=100), metadata={"alt": name.replace("_", " ")}))


def show_flow(method: str) -> None:
    """Show a diagram of `evil`, `sfp` or `rebalance`.

    >>> show_flow("sfp")
    <IPython.core.display.Image object>
    """
    if method not in FLOWS:
        raise unknown("diagram", method, FLOWS)
    show_figure(flow(FLOWS[method]), f"The steps of {method}")


def show_accuracies(scores: pd.DataFrame) -> pd.DataFrame:
    """From `tables.scores`: each method's means as text, with their 95% intervals and counts of images.

    >>> import data_prep, evil_lib.tables
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> show_accuracies(evil_lib.tables.scores([run]))["test %"].tolist()
    ['... [..., ...] of 1,000']
    """
    table = summarise(scores)
    columns = {"selection": table.selection, "density %": (100 * table.density).map("{:.0f}".format)}
    balanced = ["balanced_test"] if "uneven_classes" in table else []
    for name in ("validation", "test", *balanced, "worst_group"):
        cells = [counted(name, row) for row in table.to_dict("records")]
        columns[f"{name.replace('_', ' ')} %"] = pd.Series(cells, table.index)
    for name, heading in (
        ("uses_groups", "saw group labels"),
        ("worst_group_by_class", "groups are only classes"),
    ):
        if name in table:
            columns[heading] = table[name].map({True: "yes", False: "no"})
    if "untested_classes" in table:
        columns["classes not tested"] = table.untested_classes
    return pd.DataFrame(columns, dtype=object)


def show_comparison(runs: Iterable[Run]) -> pd.DataFrame:
    """`show_accuracies` for these runs, with each method's gain over the first and its interval in words.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> show_comparison([run])["density %"].tolist()
    ['40']
    """
    table = summarise(measured := scores(runs))
    gains = 100 * table[table.baseline != table.index.get_level_values("method")].filter(like="difference")

    def reading(row: pd.Series) -> str:
        if pd.isna(row.difference_low):
            return "needs 2 seeds"
        if row.difference_low > 0:
            return "better"
        return "worse" if row.difference_high < 0 else "no clear difference"

    columns = {
        f"gain over {' or '.join(table.baseline.unique())} [95% interval]": {
            method: f"{row.difference:+.1f} [{row.difference_low:+.1f}, {row.difference_high:+.1f}]"
            for method, row in gains.iterrows()
        },
        "reading": {method: reading(row) for method, row in gains.iterrows()},
    }
    return show_accuracies(measured).join(pd.DataFrame(columns, index=table.index, dtype=object).fillna(""))


CALL = re.compile(r"show_shipped\((\S+)\)")


def show_shipped(name: str) -> None:
    """Show a claim, a table or a figure, from the records of the longer runs that the package carries.

    >>> show_shipped("E3")
    {'text/markdown': ...**E3: does not hold.**...
    """
    display(content(name, Records()), raw=True)


def content(name: str, records: Records) -> dict[str, str]:
    if name in CLAIMS:
        return {"text/markdown": as_markdown(CLAIMS[name].weigh(records))}
    if name in pages.TABLES:
        return {"text/markdown": pages.TABLES[name](records)}
    if name not in FIGURES:
        raise unknown("result", name, [*CLAIMS, *pages.TABLES, *FIGURES])
    if not (found := FIGURES[name].table(records)):
        return {
            "text/markdown": f"`{name}` is not run. It needs `evil study {FIGURES[name].study} --out DIR`."
        }
    figure = add_note(FIGURES[name].plot(found[0]), f"Shipped records. {found[1]}")
    return {"image/png": base64.b64encode(render(figure, "png", dpi=100)).decode()}


def shipped_cells(notebook: Any) -> list[tuple[Any, list[str]]]:
    """The cells that do nothing else, each with the names that it shows. It may be a parameter."""
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    parameters = dict(re.findall(r'^(\w+) = "(\S+)"', code[0].source, re.MULTILINE))
    return [
        (cell, [parameters.get(argument, argument.strip('"')) for argument in CALL.findall(cell.source)])
        for cell in code
        if not CALL.sub("", cell.source).strip()
    ]
