"""Source code, comparisons and diagrams, as a notebook shows them."""

import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterable

import pandas as pd
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from data_prep.support.errors import unknown
from evil_lib.plots.files import render
from evil_lib.plots.flows import FLOWS, flow
from evil_lib.runs.run import Run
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
