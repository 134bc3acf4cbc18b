"""`evil export`: the lessons, the manual and the API reference as one Sphinx site that reads offline."""

import posixpath
import re
from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial
from html import escape
from importlib.metadata import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, unquote

import nbformat
from sphinx.cmd.build import build_main

from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import check_place, write_atomically
from evil_lib.lessons.notebooks import LESSON_FILES, packaged
from evil_lib.lessons.play import WIDGET
from evil_lib.lessons.web.conf import GENERATOR
from evil_lib.studies.claims import CLAIMS, as_markdown, weigh_claims
from evil_lib.studies.records import Records, carried

INDEX = Path("index.html")
UNFINISHED = f"""<!doctype html><html lang="en">{GENERATOR}<title>Unfinished export</title>
<p>This export was stopped before it was finished. Run <code>evil export</code> again.</p></html>"""


def export(out: Path, source: Path | None, overwrite: bool = False) -> None:
    """With the outputs that the notebooks hold: the packaged ones, or those in `source`. None is run."""
    _protect(out, [INDEX], overwrite)
    sources = gather(source)
    with TemporaryDirectory() as temporary:
        staged, built, doctrees = (Path(temporary, name) for name in ("source", "html", "doctrees"))
        for place, content in sources.items():
            write_atomically(staged / place, content)
        options = ["--quiet", "--conf-dir", Path(__file__).parent, "--doctree-dir", doctrees]
        if build_main([*map(str, [*options, staged, built])]):
            raise InputError("Sphinx could not build the site. Its reason is above.")
        names = [path.relative_to(built) for path in built.rglob("*") if path.is_file()]
        _protect(out, names, overwrite)
        # The index marks the folder as ours from the start, and shows the site only once that is whole.
        write_atomically(out / INDEX, UNFINISHED.encode())
        for name in sorted(names, key=lambda name: (name == INDEX, name.suffix == ".html")):
            write_atomically(out / name, (built / name).read_bytes())
    print(out / INDEX)


@file_errors()
def _protect(out: Path, names: list[Path], overwrite: bool) -> None:
    """A page of ours says so itself. For scripts, styles and pictures the index speaks."""
    for path in (out / name for name in names):
        check_place(path)
        page = path if path.suffix == ".html" else out / INDEX
        if (
            path.exists()
            and not overwrite
            and not (page.is_file() and GENERATOR.encode() in page.read_bytes())
        ):
            raise InputError(
                f"{path} is not an earlier export, and would be overwritten. "
                "Choose another folder, or give --overwrite."
            )


SUBMODULES = ("analysis", "sparsity", "penalties", "theory", "tables", "plots", "lessons", "lessons.play")
PUBLIC = ["data_prep", "data_prep.objects", "evil_lib", *(f"evil_lib.{name}" for name in SUBMODULES)]


def gather(own: Path | None) -> dict[str, bytes]:
    """By their places in the site. The lessons are those in `own`, if it is given."""
    paths = list(packaged().values()) if own is None else sorted(own.glob(LESSON_FILES))
    if not paths:
        raise InputError(f"{own} holds no lessons. Their names are like 04_evil.ipynb.")
    notebooks = {f"notebooks/{path.name}": read(path) for path in paths}
    files = _carried_files() | _pictures_beside(paths[0].parent, notebooks.values())
    present = {*files, *notebooks}
    sources = {
        place(name): relink(content.decode(), name, present).encode() if name.endswith(".md") else content
        for name, content in files.items()
    }
    for name, notebook in notebooks.items():
        sources[place(name)] = as_page(notebook, partial(relink, page=name, present=present))
    reference = {f"api/{module}.rst": _api_page(module).encode() for module in PUBLIC}
    sources |= reference | {EVIDENCE: _evidence(notebooks).encode()}

    # The README's table of pages gives the manual its order. A page that it leaves out comes last.
    manual = [name for name in files if name.startswith("docs/") and name.endswith(".md")]
    manual.sort(key=lambda name: files["README.md"].rfind(name.encode()) % len(files["README.md"]))
    tables = [name for name in files if name.startswith("figures/") and name.endswith(".md")]
    parts = {"Lessons": notebooks, "Manual": manual, "Evidence": [EVIDENCE, *tables], "Python": reference}
    sources["index.md"] += "".join(_contents(*part) for part in parts.items()).encode()
    return sources


def _carried_files() -> dict[str, bytes]:
    root = carried("docs").parent
    paths = sorted([*root.glob("docs/**/*.*"), *root.glob("figures/*.md"), *root.glob("figures/*.png")])
    named = {path.relative_to(root).as_posix(): path for path in paths}
    files = {name: path.read_bytes() for name, path in named.items() if "/." not in name}
    if (readme := root / "README.md").is_file():
        return files | {"README.md": readme.read_bytes()}
    return files | {"README.md": metadata("evil-sfp-companion")["Description"].encode()}  # as a wheel has it


def _pictures_beside(folder: Path, notebooks: Iterable[Any]) -> dict[str, bytes]:
    names = {name for notebook in notebooks for name in pictures(prose(notebook))}
    inside = (name for name in names if ":" not in name and ".." not in name and name[0] not in "/\\")
    return {f"notebooks/{name}": (folder / name).read_bytes() for name in inside if (folder / name).is_file()}


def _contents(caption: str, names: Iterable[str]) -> str:
    entries = "\n".join(map(place, names))
    return f"\n\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def _api_page(module: str) -> str:
    page = f"{module}\n{'=' * len(module)}\n\n.. automodule:: {module}\n   :members:\n"
    # Both packages export it, and Sphinx gives a class one home.
    return page + "   :exclude-members: InputError\n" * (module == "data_prep")


def _evidence(notebooks: Mapping[str, Any]) -> str:
    sections = [
        "# The cases behind each verdict",
        "Each verdict is computed from the stored runs. [Claims](docs/claims.md) gives the rule.",
    ]
    for claim in weigh_claims(Records()):
        sections += [f"## {claim['id']}", as_markdown(claim)]
        shown_in = [
            f"[](<{place(name)}>)"  # Sphinx fills in the title
            for name, notebook in notebooks.items()
            if any(cell.cell_type == "code" and f'"{claim["id"]}"' in cell.source for cell in notebook.cells)
        ]
        sections.append(f"`evil claims {claim['id']}` prints these cases.")
        if shown_in:
            sections[-1] += f" In the lessons: {'; '.join(shown_in)}"
    return "\n\n".join(sections)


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
