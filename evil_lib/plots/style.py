"""The one look of every figure, in which users' names stay text."""

import io
import textwrap
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path, PurePath
from typing import Any, ParamSpec

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import check_place, write_atomically
from data_prep.support.fonts import USUAL, font_with, warn_of_missing_letters
from evil_lib.tables.formats import as_csv
from evil_lib.tables.identity import one_row_each

Given = ParamSpec("Given")
# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#666666"
STYLE: Any = {
    **sns.axes_style("ticks"),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.family": USUAL,
    "font.size": 9,
    "image.cmap": "gray",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


def styled(plot: Callable[Given, Figure]) -> Callable[Given, Figure]:
    """Draws in our look. Any text that the plot is given is shown as it is written, in fonts that have it."""

    @wraps(plot)
    def draw(*arguments: Given.args, **named: Given.kwargs) -> Figure:
        families: set[str | None] = set()

        def literal(text: str) -> str:
            fonts = {letter: font_with(letter) for letter in text if not letter.isascii()}
            families.update(font.name if font else None for font in fonts.values())
            text = text.translate({ord(k): f"[U+{ord(k):X}]" for k, font in fonts.items() if not font})
            # Dollars would enclose a formula, and a legend skips a label that starts with an underscore.
            return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text.replace("$", r"\$")

        given = [_with_text(literal, each) for each in arguments]
        given_by_name = {name: _with_text(literal, each) for name, each in named.items()}
        if None in families:
            warn_of_missing_letters()
        with mpl.rc_context(STYLE | {"font.family": [USUAL, *sorted(filter(None, families - {USUAL}))]}):
            return plot(*given, **given_by_name)  # type: ignore[call-arg]

    return draw


def _with_text(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        flat = value.reset_index() if "method" in value.index.names else value
        words = flat.select_dtypes(exclude=["number", "bool"]).astype(object)
        return flat.assign(**words.map(lambda cell: _with_text(change, cell)))
    if isinstance(value, Mapping):
        return {_with_text(change, key): each for key, each in value.items()}
    return change(str(value)) if isinstance(value, str | PurePath) else value


def panels(rows: int, columns: int, height: float = 3.2, **sharing: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing).flat


def palette(names: Iterable[Any]) -> dict[Any, Any]:
    distinct = dict.fromkeys(names)
    colours = COLOURS if len(distinct) <= len(COLOURS) else sns.color_palette("husl", len(distinct))
    return dict(zip(distinct, colours, strict=False))


def curve(axes: Axes, table: pd.DataFrame, x: str, y: str, **look: Any) -> None:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    # Left to itself, seaborn would take a geometric mean on a logarithmic axis.
    seeds = table.dropna(subset=y).groupby(x)[y]
    sns.lineplot(seeds.mean().reset_index(), x=x, y=y, errorbar=None, ax=axes, **look)
    low, high = seeds.min(), seeds.max()
    axes.fill_between(low.index, low, high, color=look["color"], alpha=0.2, linewidth=0)


def curves_by_method(axes: Axes, table: pd.DataFrame, y: str) -> None:
    for method, colour in palette(table.method).items():
        curve(axes, table[table.method == method], "step", y, color=colour, label=method)


def curves_by_column(axes: Axes, table: pd.DataFrame, labels: Mapping[str, str]) -> None:
    for column, colour in palette(labels).items():
        curve(axes, table, "step", column, color=colour, label=labels[column])


def paired_bars(axes: Axes, scores: pd.DataFrame, labels: tuple[str, str]) -> None:
    """Validation beside test accuracy for each bias and method, with a dot a seed."""
    scores = one_row_each(scores, "bias")
    names = scores.bias.map(str)
    if "method" in scores and scores.method.nunique() > 1:
        names = names + "\n" + scores.method
    places, shown = pd.factorize(names)
    for split, label, colour, shift in zip(
        ("validation", "test"), labels, COLOURS, (-0.18, 0.18), strict=False
    ):
        values = scores[f"{split}_accuracy"]
        means = values.groupby(places).mean()
        bars = axes.bar(means.index + shift, means, 0.34, color=colour, label=f"{split}: {label}")
        axes.bar_label(bars, fmt="{:.0%}", label_type="center", color="white", weight="bold", family=USUAL)
        axes.plot(places + shift, values, ".", color="black")
    axes.set_xticks(range(len(shown)), shown)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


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
