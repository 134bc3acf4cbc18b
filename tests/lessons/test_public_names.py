"""Whatever a lesson imports, calls or shows is public, and so is in the manual and the API reference."""

import ast
import inspect
import pkgutil

import nbformat
import pytest
from helpers import ROOT

from evil_lib.lessons.notebooks import packaged
from evil_lib.lessons.web import PUBLIC


def library_names(code):
    """The dotted names of the library that `code` imports, reaches through an import, or shows."""
    nodes, imported, shown = list(ast.walk(ast.parse(code))), {}, set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {alias.asname or alias.name: start + alias.name for alias in node.names}
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("show_source"):
            shown |= {ast.literal_eval(argument) for argument in node.args}
    dotted = (ast.unparse(node).partition(".") for node in nodes if isinstance(node, ast.Attribute))
    reached = {f"{imported[first]}.{rest}" for first, _, rest in dotted if first in imported}
    names = {*imported.values(), *shown, *reached}
    return {name for name in names if name.startswith(("evil_lib", "data_prep")) and "(" not in name}


def is_public(name):
    if name in PUBLIC:
        return True
    home, _, last = name.rpartition(".")
    if inspect.isclass(holder := pkgutil.resolve_name(home)):
        return is_public(home) and hasattr(holder, last) and not last.startswith("_")
    return home in PUBLIC and last in holder.__all__


@pytest.mark.parametrize("path", packaged().values(), ids=packaged())
def test_a_lesson_uses_only_public_names(path):
    code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    names = library_names(code)
    assert "evil_lib.lessons.Lesson" in names
    assert sorted(name for name in names if not is_public(name)) == []


@pytest.mark.parametrize(
    "code",
    [
        "from evil_lib.plots.style import panels",
        "from evil_lib import plots; plots.style.panels(1, 1)",
        "import evil_lib; evil_lib.sweeps",
        "show_source('evil_lib.lessons.Lesson._sample')",
    ],
)
def test_a_private_name_would_be_noticed(code):
    assert not all(map(is_public, library_names(code)))


def test_the_manual_lists_every_public_module():
    section = (
        (ROOT / "docs/usage.md").read_text(encoding="utf-8").partition("## Python")[2].partition("\n## ")[0]
    )
    assert [module for module in PUBLIC if module.rpartition(".")[2] not in section] == []
