"""Windows' default encoding is not UTF-8, so every text file and pipe must name its own."""

import ast

import pytest
from helpers import ROOT

FOLDERS = ("data_prep", "evil_lib", "benchmarks", "examples", "solutions", "tests")


def relies_on_the_default(call):
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    keywords, first = {each.arg for each in call.keywords}, call.args[0] if call.args else None
    if name in ("read_text", "write_text"):
        return "encoding" not in keywords and len(call.args) == (name == "write_text")
    opens_text = name == "open" and (first is None or getattr(first, "value", None) in ("r", "w", "a"))
    return "encoding" not in keywords and (opens_text or (name in ("run", "Popen") and "text" in keywords))


def unnamed(source):
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    return [call.lineno for call in calls if relies_on_the_default(call)]


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_encoding_is_named(folder):
    found = {path.name: unnamed(path.read_bytes()) for path in (ROOT / folder).rglob("*.py")}
    assert {name: lines for name, lines in found.items() if lines} == {}


def test_an_unnamed_one_would_be_seen():
    source = (
        "p.read_text()\np.write_text(a)\np.open('w')\nrun(a, text=True)\np.open('rb')\np.read_text('utf-8')"
    )
    assert unnamed(source) == [1, 2, 3, 4]
