"""Markdown is written for the repository's layout. The site has the lessons at its top, and fewer files."""

import posixpath
import re
from collections.abc import Container
from urllib.parse import quote, unquote

from evil_lib.studies.claims import CLAIMS

EVIDENCE = "evidence.md"
PIECES = re.compile(
    r"(?P<code>```.*?```|`[^`\n]*`|\$\$.*?\$\$|\$[^$\n]*\$)"
    r"|(?P<image>!?)\[(?P<text>(?:[^][]|\[[^][]*\])*)\]\((?P<target>[^()\s]+)\)"
    r"|(?:(?<=\| )|(?<=\*\*))(?P<claim>[ES]\d+)\b",  # an id that opens a table's cell, or a bold phrase
    re.DOTALL,
)


def place(name: str) -> str:
    """Where a file of the repository is in the site."""
    return "index.md" if name == "README.md" else name.removeprefix("notebooks/")


def pictures(text: str) -> list[str]:
    return [unquote(found["target"]) for found in PIECES.finditer(text) if found["image"]]


def relink(text: str, page: str, present: Container[str]) -> str:
    """`page` and `present` are names in the repository. Each claim's id becomes a link to its evidence."""

    def way_to(name: str) -> str:
        return quote(posixpath.relpath(f"/{place(name)}", f"/{posixpath.dirname(place(page))}"))

    def rewritten(found: re.Match[str]) -> str:
        if found["claim"] in CLAIMS:
            return f"[{found['claim']}]({way_to(EVIDENCE)}#{found['claim'].lower()})"
        if not found["target"] or re.match(r"\w+:|#", found["target"]):
            return found[0]
        path, mark, anchor = found["target"].partition("#")
        name = posixpath.normpath(posixpath.join(posixpath.dirname(page), unquote(path)))
        if name in present or found["image"] or name.endswith(".md"):  # Sphinx warns if one is missing
            return f"{found['image']}[{found['text']}]({way_to(name)}{mark}{anchor.lower()})"
        if name in found["text"] or name.startswith("notebooks/"):
            return found["text"]
        return f"{found['text']} (`{name}` in the repository)"

    return PIECES.sub(rewritten, text)
