"""`evil export`: the lessons, the manual and the API reference as one Sphinx site that reads offline."""

from pathlib import Path
from tempfile import TemporaryDirectory

from sphinx.cmd.build import build_main

from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import check_place, write_atomically
from evil_lib.lessons.web.conf import GENERATOR
from evil_lib.lessons.web.sources import gather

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
