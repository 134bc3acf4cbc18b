"""A figure on disk: PNG, PDF, and the CSV behind them."""

import io
from pathlib import Path

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from data_prep.support.errors import InputError
from data_prep.support.files import write_atomically
from evil_lib.plots.style import GREY, STYLE, styled

FORMAT = 1


@mpl.rc_context(STYLE)
def render(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    content = io.BytesIO()
    # Without a date, the same figure gives the same bytes.
    figure.savefig(content, format=kind, dpi=dpi, metadata={"CreationDate": None} if kind == "pdf" else None)
    return content.getvalue()


@styled
def add_note(figure: Figure, note: str) -> Figure:
    figure.supxlabel(note, x=0.005, ha="left", fontsize=7.5, color=GREY)
    return figure


def save_figure(
    folder: Path, name: str, figure: Figure, table: pd.DataFrame, profile: str, note: str
) -> None:
    add_note(figure, note)
    stored = table.drop(columns="image", errors="ignore").assign(profile=profile, note=note, format=FORMAT)
    write_atomically(folder / f"{name}.csv", stored.to_csv(index=False).encode())
    for kind in ("png", "pdf"):
        write_atomically(folder / f"{name}.{kind}", render(figure, kind))


def protect_longer_runs(folder: Path, profile: str) -> None:
    """A quick run must not replace figures that took hours."""
    for path in sorted(folder.glob("*.csv")) if profile == "quick" else ():
        try:
            found = pd.read_csv(path, encoding="utf-8", usecols=["profile"], nrows=1).profile.iloc[0]
        except (ValueError, IndexError, OSError):
            continue  # not one of ours
        if found != profile:
            raise InputError(f"{folder} holds figures of the {found} profile. Give this run another folder.")
