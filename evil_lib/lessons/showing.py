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
from evil_lib.reports.layouts import counted
from evil_lib.reports.statistics import summarise
from evil_lib.reports.tables import scores
from evil_lib.runs.run import Run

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


def show_comparison(runs: Iterable[Run]) -> pd.DataFrame:
    """`tables.summarise` as text, in percent, with the gain's interval put into words.

    Each accuracy has the 95% interval that its count of images allows.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> run = evil_lib.train(data, "evil", steps=5, width=2)
    >>> show_comparison([run])["density %"].tolist()
    ['40']
    """
    table = summarise(scores(runs))
    summary = 100 * table.select_dtypes("number")
    gains = summary[table.baseline != table.index.get_level_values("method")]

    def reading(row: pd.Series) -> str:
        if pd.isna(row.difference_low):
            return "needs 2 seeds"
        if row.difference_low > 0:
            return "better"
        return "worse" if row.difference_high < 0 else "no clear difference"

    def accuracies(name: str) -> list[str]:
        return [counted(name, row) for row in table.to_dict("records")]

    columns = {
        "selection": table.selection,
        "density %": summary.density.map("{:.0f}".format),
        "validation %": accuracies("validation"),
        "test %": accuracies("test"),
        **({"balanced test %": accuracies("balanced_test")} if "uneven_classes" in table else {}),
        "worst group %": accuracies("worst_group"),
        f"gain over {' or '.join(table.baseline.unique())} [95% interval]": {
            method: f"{row.difference:+.1f} [{row.difference_low:+.1f}, {row.difference_high:+.1f}]"
            for method, row in gains.iterrows()
        },
        "reading": {method: reading(row) for method, row in gains.iterrows()},
    }
    for name, heading in (
        ("uses_groups", "saw group labels"),
        ("worst_group_by_class", "groups are only classes"),
    ):
        if name in table:
            columns[heading] = table[name].map({True: "yes", False: "no"})
    if "untested_classes" in table:
        columns["classes not tested"] = table.untested_classes
    return pd.DataFrame(columns, index=summary.index, dtype=object).fillna("")
