"""Brings pages and notebooks into step with the records: `python -m evil_lib.lessons.renew FILE...`."""

import sys
from pathlib import Path

import nbformat

from evil_lib.lessons.shipped import content, shipped_cells
from evil_lib.studies.pages import refreshed
from evil_lib.studies.records import Records


def renew(path: Path, records: Records) -> None:
    if path.suffix != ".ipynb":
        path.write_text(refreshed(path.read_text(encoding="utf-8"), records), encoding="utf-8")
        return
    notebook = nbformat.read(path, 4)
    for cell, names in shipped_cells(notebook):
        cell.outputs = [nbformat.v4.new_output("display_data", content(name, records)) for name in names]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    shipped = Records()
    for name in sys.argv[1:]:
        renew(Path(name), shipped)
