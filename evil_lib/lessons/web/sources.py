"""What Sphinx is given: the repository's pages and lessons, and the pages made from the library."""

from collections.abc import Iterable, Mapping
from functools import partial
from importlib.metadata import metadata
from pathlib import Path
from typing import Any

from data_prep.support.errors import InputError
from evil_lib.lessons.notebooks import LESSON_FILES, packaged
from evil_lib.lessons.web import lessons
from evil_lib.lessons.web.links import EVIDENCE, pictures, place, relink
from evil_lib.studies.claims import listing
from evil_lib.studies.records import Records, carried

SUBMODULES = ("analysis", "sparsity", "penalties", "theory", "tables", "plots", "lessons", "lessons.play")
PUBLIC = ["data_prep", "data_prep.objects", "evil_lib", *(f"evil_lib.{name}" for name in SUBMODULES)]


def gather(own: Path | None) -> dict[str, bytes]:
    """By their places in the site. The lessons are those in `own`, if it is given."""
    paths = list(packaged().values()) if own is None else sorted(own.glob(LESSON_FILES))
    if not paths:
        raise InputError(f"{own} holds no lessons. Their names are like 04_evil.ipynb.")
    notebooks = {f"notebooks/{path.name}": lessons.read(path) for path in paths}
    files = _carried_files() | _pictures_beside(paths[0].parent, notebooks.values())
    present = {*files, *notebooks}
    sources = {
        place(name): relink(content.decode(), name, present).encode() if name.endswith(".md") else content
        for name, content in files.items()
    }
    for name, notebook in notebooks.items():
        sources[place(name)] = lessons.as_page(notebook, partial(relink, page=name, present=present))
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
    names = {name for notebook in notebooks for name in pictures(lessons.prose(notebook))}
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
    for claim in listing.verdicts(Records()):
        sections += [f"## {claim['id']}", listing.cases(claim)]
        shown_in = [
            f"[](<{place(name)}>)"  # Sphinx fills in the title
            for name, notebook in notebooks.items()
            if any(cell.cell_type == "code" and f'"{claim["id"]}"' in cell.source for cell in notebook.cells)
        ]
        sections.append(f"`evil claims {claim['id']}` prints these cases.")
        if shown_in:
            sections[-1] += f" In the lessons: {'; '.join(shown_in)}"
    return "\n\n".join(sections)
