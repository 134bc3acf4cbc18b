"""`evil export`: the lessons, the manual and the API reference as one Sphinx site that reads offline."""

from pathlib import Path
from tempfile import TemporaryDirectory

from sphinx.cmd.build import build_main

from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import make_folder, write_atomically
from evil_lib.lessons.web.conf import GENERATOR
from evil_lib.lessons.web.sources import gather

INDEX = Path("index.html")


def export(out: Path, source: Path | None) -> None:
    """With the outputs that the notebooks hold: the packaged ones, or those in `source`. None is run."""
    _protect(out, [INDEX])
    sources = gather(source)
    make_folder(out)
    with TemporaryDirectory() as temporary:
        staged, built, doctrees = (Path(temporary, name) for name in ("source", "html", "doctrees"))
        for place, content in sources.items():
            write_atomically(staged / place, content)
        options = ["--quiet", "--conf-dir", Path(__file__).parent, "--doctree-dir", doctrees]
        if build_main([*map(str, [*options, staged, built])]):
            raise InputError("Sphinx could not build the site. Its reason is above.")
        names = [path.relative_to(built) for path in built.rglob("*") if path.is_file()]
        _protect(out, names)
        for name in sorted(names, key=INDEX.__ne__):  # the index first: it marks the folder as an export
            write_atomically(out / name, (built / name).read_bytes())
    print(out / INDEX)


@file_errors()
def _protect(out: Path, names: list[Path]) -> None:
    """A page of ours says so itself. For scripts, styles and pictures the index speaks."""
    for path in (out / name for name in names):
        page = path if path.suffix == ".html" else out / INDEX
        if path.exists() and not (page.is_file() and GENERATOR.encode() in page.read_bytes()):
            raise InputError(
                f"{path} is not an earlier export, and would be overwritten. Choose another folder."
            )
