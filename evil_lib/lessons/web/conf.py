"""Sphinx's configuration."""

from typing import Any

from sphinx.application import Sphinx

from evil_lib.lessons.web.mathml import write_block, write_inline

GENERATOR = '<meta name="generator" content="evil export">'

project = html_title = "EVIL and SFP: a companion"
extensions = ["myst_nb", "sphinx.ext.autodoc"]
smartquotes = False  # they would turn a flag's two hyphens into a dash

nb_execution_mode = "off"
nb_render_markdown_format = "myst"  # the shipped results are Markdown tables
myst_enable_extensions = ["amsmath", "dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 6  # GitHub's, so that one link works in both places

default_role = "code"  # docstrings quote names as Markdown does
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_theme_options: dict[str, Any] = {"top_of_page_buttons": []}
html_static_path = ["static"]
html_css_files = ["site.css"]
html_js_files = ["tables.js"]
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = html_domain_indices = html_use_index = False
html_show_search_summary = False  # a page opened from disk may not fetch another


def _sign(app: Sphinx, name: str, template: str, context: dict[str, Any], tree: object) -> None:
    context["metatags"] = context.get("metatags", "") + GENERATOR


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_inline, None), (write_block, None))
    app.connect("html-page-context", _sign)
