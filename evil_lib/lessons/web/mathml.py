"""Equations as MathML, which browsers draw themselves, where MathJax would have to be fetched."""

import re
from html import escape

from docutils import nodes
from math_core import LatexError, LatexToMathML
from sphinx.util.logging import getLogger
from sphinx.writers.html5 import HTML5Translator

CONVERTER = LatexToMathML(allow_unreliable_rendering=True, fancy_error=False)
TAG = re.compile(r"\\tag\{([^{}]*)\}")  # Jupyter takes it in any equation, and LaTeX only in some


def write_inline(writer: HTML5Translator, node: nodes.math) -> None:
    writer.body.append(_mathml(node, block=False))
    raise nodes.SkipNode


def write_block(writer: HTML5Translator, node: nodes.math_block) -> None:
    writer.body.append(f"{writer.starttag(node, 'div', CLASS='formulas')}{_mathml(node, block=True)}</div>")
    raise nodes.SkipNode


def _mathml(node: nodes.Element, block: bool) -> str:
    r"""Formulas that `\qquad` sets apart stay apart if they can, so that a narrow screen may stack them."""
    latex = TAG.sub(r"\\quad\\text{(\1)}", node.astext())
    for pieces in (latex.split(r"\qquad") if block else [latex], [latex]):
        try:
            return "".join(CONVERTER.convert_all([(each, block) for each in pieces if each.strip()]))
        except LatexError as error:
            reason = error
    getLogger(__name__).warning("Cannot read the formula %s: %s", latex, reason, location=node)
    return f"<code>{escape(latex)}</code>"
