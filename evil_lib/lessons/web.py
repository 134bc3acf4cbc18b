"""`evil export`: the lessons as linked HTML pages that need no network and no scripts."""

import html
import re
from pathlib import Path
from typing import Any

import nbformat
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter

from data_prep.support.errors import InputError
from data_prep.support.files import write_atomically
from evil_lib.lessons.notebooks import LESSON_FILES, packaged

TITLE, INDEX = "EVIL and SFP: a companion", "index.html"
STYLE_SHEET = Path(__file__).with_suffix(".css")
GENERATOR = '<meta name="generator" content="evil export">'


class Renderer(IPythonRenderer):
    """Browsers draw MathML themselves, where MathJax would have to be fetched."""

    def inline_math(self, body: str) -> str:
        return convert(body)

    def block_math(self, body: str) -> str:
        return convert(body, display="block")

    def link(self, text: str, url: str, title: str | None = None) -> str:
        return super().link(text, re.sub(r"^([\w-]+)\.ipynb(?=#|$)", r"\1.html", url), title)


def export(out: Path, source: Path | None) -> None:
    """With the outputs that the notebooks hold: the packaged ones, or those in `source`."""
    paths = list(packaged().values()) if source is None else sorted(source.glob(LESSON_FILES))
    if not paths:
        raise InputError(f"{source} holds no lessons. Their names are like 04_evil.ipynb.")
    notebooks = {f"{path.stem}.html": _read(path) for path in paths}
    titles = {name: _title(notebook) or name for name, notebook in notebooks.items()}
    for path in (out / name for name in (INDEX, *notebooks)):
        if path.is_file() and GENERATOR.encode() not in path.read_bytes():
            raise InputError(
                f"{path} is not an earlier export, and would be overwritten. Choose another folder."
            )

    exporter = HTMLExporter(template_name="basic", exclude_input_prompt=True, exclude_output_prompt=True)
    exporter.markdown2html = lambda text: MarkdownWithMath(Renderer(escape=False)).render(text)  # type: ignore[method-assign,assignment,misc]
    names = [INDEX, *notebooks, INDEX]
    for before, name, after in zip(names, names[1:], names[2:], strict=False):
        links = {"← Previous": before, "All lessons": INDEX, "Next →": after}
        bar = f"<nav>{''.join(_link(target, text) for text, target in links.items())}</nav>"
        body = exporter.from_notebook_node(notebooks[name])[0]
        write_atomically(out / name, _page(titles[name], bar + body + bar))
    contents = "".join(f"<p>{_link(name, title)}</p>" for name, title in titles.items())
    write_atomically(out / INDEX, _page(TITLE, f"<h1>{TITLE}</h1>{contents}"))
    print(out / INDEX)


def _read(path: Path) -> Any:
    try:
        notebook = nbformat.read(path, 4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        raise InputError(f"Cannot read {path} as a notebook: {error}") from error
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)  # its picture stays
    return notebook


def _title(notebook: Any) -> str:
    text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    return next(iter(re.findall(r"^# (.*)", text, re.MULTILINE)), "")


def _link(target: str, text: str) -> str:
    return f'<a href="{html.escape(target)}">{html.escape(text)}</a>'


def _page(title: str, body: str) -> bytes:
    style = HtmlFormatter().get_style_defs(".highlight") + STYLE_SHEET.read_text("utf-8")
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">{GENERATOR}\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{html.escape(title)}</title><style>{style}</style></head>\n<body>{body}</body></html>\n"
    ).encode()
