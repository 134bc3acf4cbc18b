"""A figure on disk: PNG, PDF, and the CSV behind them."""

import io
import textwrap
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import check_place, write_atomically
from evil_lib.plots.style import GREY, STYLE, styled
from evil_lib.tables.formats import as_csv

FORMAT = 1
KINDS = ("csv", "png", "pdf")  # the CSV is written first, because it vouches for the pictures
LETTERS_AN_INCH = 18  # in a note


@mpl.rc_context(STYLE)
def render(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    content = io.BytesIO()
    # Without a date, the same figure gives the same bytes.
    figure.savefig(content, format=kind, dpi=dpi, metadata={"CreationDate": None} if kind == "pdf" else None)
    return content.getvalue()


def add_note(figure: Figure, note: str) -> Figure:
    width = int(LETTERS_AN_INCH * figure.get_figwidth())
    return _write_below(figure, "\n".join(textwrap.fill(line, width) for line in note.splitlines()))


@styled
def _write_below(figure: Figure, text: str) -> Figure:
    figure.supxlabel(text, x=0.005, ha="left", fontsize=7.5, color=GREY)
    return figure


def _profile_in(path: Path) -> str | None:
    """The profile that one of our CSV files was made with. Any other file has none."""
    try:
        first = pd.read_csv(path, encoding="utf-8", nrows=1)
        return first.profile.iloc[0] if list(first)[-3:] == ["profile", "note", "format"] else None
    except (ValueError, IndexError, OSError):
        return None


def _is_ours(path: Path) -> bool:
    """By the file's own marks, which outlive the cache and travel with a copy of the folder."""
    if path.suffix == ".csv":
        return _profile_in(path) is not None
    with file_errors(f"read {path}"):
        return b"Matplotlib" in path.read_bytes() and _is_ours(path.with_suffix(".csv"))


def check_figure(folder: Path, name: str, overwrite: bool = False) -> None:
    """Refuses a figure whose files cannot be written, or would replace files that are not ours."""
    for path in (folder / f"{name}.{kind}" for kind in KINDS):
        check_place(path)
        if not overwrite and path.exists() and not _is_ours(path):
            raise InputError(
                f"{path} is not our figure, and would be overwritten. Move it, or choose another folder."
            )


def save_figure(
    folder: Path,
    name: str,
    figure: Figure,
    table: pd.DataFrame,
    profile: str,
    note: str,
    overwrite: bool = False,
) -> None:
    check_figure(folder, name, overwrite)
    add_note(figure, note)
    stored = table.drop(columns=["image", "profile", "note", "format"], errors="ignore")
    content = as_csv(stored.assign(profile=profile, note=note, format=FORMAT)).encode()
    for kind in KINDS:
        write_atomically(folder / f"{name}.{kind}", content if kind == "csv" else render(figure, kind))


def protect_longer_runs(folder: Path, profile: str) -> None:
    """A quick run must not replace figures that took hours."""
    for path in sorted(folder.glob("*.csv")) if profile == "quick" else ():
        if (found := _profile_in(path)) not in (None, profile):
            raise InputError(f"{folder} holds figures of the {found} profile. Give this run another folder.")
