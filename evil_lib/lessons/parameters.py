"""papermill only warns of a parameter that a notebook does not have. Here that is an error."""

import ast
from collections.abc import Sequence
from itertools import pairwise

from data_prep.support.options import refuse_unknown

INJECTED_HEADER = "# Parameters\n"


def assigned_names(cell: str) -> list[str]:
    nodes = ast.walk(ast.parse(cell))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def refuse_unknown_parameters(cells: Sequence[str]) -> None:
    """`cells` have run so far. papermill puts its own cell straight after the notebook's parameters."""
    pairs = [(before, cell) for before, cell in pairwise(cells) if cell.startswith(INJECTED_HEADER)]
    if pairs and (declared := pairs[0][0]).strip():
        latest = pairs[-1][1]  # in Jupyter, that cell may have been edited and run again
        refuse_unknown(assigned_names(latest), assigned_names(declared), "notebook parameter")


def executed_cells() -> list[str]:
    from IPython import get_ipython

    shell = get_ipython()
    return list(shell.user_ns.get("In", [])) if shell else []
