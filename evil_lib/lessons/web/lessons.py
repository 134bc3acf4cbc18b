"""An executed notebook, made fit for a page that has no kernel."""

import re
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import nbformat

from data_prep.support.errors import InputError
from evil_lib.lessons.controls import WIDGET

PICTURES = ("image/png", "image/jpeg")


def read(path: Path) -> Any:
    """Without its own metadata, which could ask Sphinx to run it."""
    try:
        notebook = nbformat.read(path, 4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"Cannot read {path} as a notebook: {error}") from error
    notebook.metadata = {"language_info": {"name": "python", "pygments_lexer": "ipython3"}}
    if not re.search(r"^# ", prose(notebook), re.MULTILINE):
        notebook.cells.insert(0, nbformat.v4.new_markdown_cell(f"# `{path.stem}`"))
    return notebook


def prose(notebook: Any) -> str:
    return "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def as_page(notebook: Any, relink: Callable[[str], str]) -> bytes:
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = relink(_with_attachments(cell))
        elif cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _needs_a_kernel(output.get("data", {}))]
            _describe_pictures(cell)
            for data in (output.get("data", {}) for output in cell.outputs):
                if "text/markdown" in data:
                    data["text/markdown"] = relink(data["text/markdown"])
    return nbformat.v4.writes(notebook).encode()


def _with_attachments(cell: Any) -> str:
    text = cell.source
    for name, bundle in cell.pop("attachments", {}).items():
        for kind, content in bundle.items():
            text = text.replace(f"(attachment:{name})", f"(data:{kind};base64,{''.join(content.split())})")
    return text


def _needs_a_kernel(data: dict[str, Any]) -> bool:
    """A progress bar, or the style that goes with a slider."""
    return (WIDGET in data and "image/png" not in data) or "still-picture" in data.get("text/html", "")


def _describe_pictures(cell: Any) -> None:
    """The cell's `alt` is a text, or one for each picture. Without it a picture has its name."""
    given = cell.metadata.get("alt", [])
    texts = iter(given if isinstance(given, list) else [given])
    for output in cell.outputs:
        data = output.get("data", {})
        if "text/html" not in data and (kind := next((each for each in PICTURES if each in data), None)):
            alt = next(texts, None) or output.metadata.get(kind, {}).get("alt") or "The figure of this cell"
            image = f'<img alt="{escape(str(alt))}" src="data:{kind};base64,{escape(data[kind].strip())}">'
            output.data = {"text/html": image}
