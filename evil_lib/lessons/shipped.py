"""The shipped results in a notebook."""

import base64
import re
from typing import Any

from IPython.display import display

from data_prep.support.errors import unknown
from evil_lib.plots.files import add_note, render
from evil_lib.studies import figures, pages
from evil_lib.studies.claims import CLAIMS, listing
from evil_lib.studies.records import Records

CALL = re.compile(r"show_shipped\((\S+)\)")


def show_shipped(name: str) -> None:
    """Show a claim, a table or a figure, from the records of the longer runs that the package carries.

    >>> show_shipped("E3")
    {'text/markdown': ...**E3: does not hold.**...
    """
    display(content(name, Records()), raw=True)


def content(name: str, records: Records) -> dict[str, str]:
    if name in CLAIMS:
        return {"text/markdown": listing.cases(CLAIMS[name].weigh(records))}
    if name in pages.TABLES:
        return {"text/markdown": pages.TABLES[name](records)}
    if name not in (drawn := figures.shipped(records)):
        raise unknown("result", name, [*CLAIMS, *pages.TABLES, *drawn])
    if not (found := drawn[name].table()):
        return {"text/markdown": f"`{name}` is not run. It needs `evil study {drawn[name].study} --out DIR`."}
    figure = add_note(drawn[name].plot(found[0]), f"Shipped records. {found[1]}")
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
