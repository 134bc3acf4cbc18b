"""The training images that a bias model got wrong, as a table and as pictures."""

import base64
import os
from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from math import ceil
from typing import Any

import pandas as pd
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from data_prep.benchmark import Benchmark
from data_prep.photos.stream import read
from data_prep.preview import as_png, mosaic
from data_prep.support.errors import InputError
from data_prep.support.files import check_output, user_path, write_output
from evil_lib.reports.formats import not_a_formula
from evil_lib.runs.run import Run
from evil_lib.runs.store import FORMAT

COLUMNS, SHOWN, TILE, CAPTION, LINE, FONT_SIZE = 10, 30, 84, 32, 12, 11
GAP, WIDEST = 4, 2 * TILE
TABLE, PICTURE = "flagged.csv", "flagged.png"


@dataclass(frozen=True, eq=False, repr=False)
class Flagged:
    """`table` has a row for each flagged image. Jupyter shows the first thirty, whose pixels are `images`."""

    table: pd.DataFrame
    images: Tensor
    classes: tuple[str, ...]
    total: int
    probed: bool = False  # a probe flags nothing where it finds no shortcut

    def __repr__(self) -> str:
        if self.probed and self.table.empty:
            return "No shortcut was found, so no training image was flagged."
        count, total = len(self.table), self.total
        return f"The bias model got {count:,} of {total:,} training images wrong ({count / total:.1%})."

    def picture(self) -> bytes:
        """A PNG of the first images, each above its label and the bias model's guess."""
        shown = self.table.head(len(self.images)).itertuples()
        captions = [(self._legible("", row.label), self._legible("guess: ", row.guess)) for row in shown]
        lengths = [ceil(font.getlength(text)) for lines in captions for text, font in lines]
        width, rows = min(WIDEST, max([TILE, *lengths])), max(1, ceil(len(self.images) / COLUMNS))
        sheet = Image.new("RGB", (COLUMNS * (width + GAP), rows * (TILE + CAPTION)), "white")
        for place, (image, lines) in enumerate(zip(self.images, captions, strict=False)):
            tile = Image.new("RGB", (width, TILE + CAPTION), "white")  # it clips a very long name
            pixels = Image.fromarray(mosaic(image[None], rows=1)[:-1, :-1].numpy())
            tile.paste(pixels.resize((TILE, TILE), Image.Resampling.NEAREST))
            for line, (text, font) in enumerate(lines):
                ImageDraw.Draw(tile).text((0, TILE + 1 + line * LINE), text, "black", font)
            sheet.paste(tile, (place % COLUMNS * (width + GAP), place // COLUMNS * (TILE + CAPTION)))
        return as_png(sheet)

    def _legible(self, start: str, name: str) -> tuple[str, Any]:
        """A line and its font. It has the class's number if no font has the letters of its name."""
        text, numbered = start + " ".join(name.split()), f"{start}class {self.classes.index(name)}"
        if not find_spec("matplotlib"):  # a GPU node may lack it, and Pillow's own font has few letters
            return text if text.isascii() else numbered, ImageFont.load_default(FONT_SIZE)
        from evil_lib.reports import fonts

        if not (font := fonts.font_with(text)):
            fonts.warn_of_missing_letters()
            text, font = numbered, fonts.usual_font()
        return text, ImageFont.truetype(font.fname, FONT_SIZE)

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes flagged.csv and flagged.png. It takes `overwrite` to replace other files, or edited ones."""
        path, table = user_path(folder), self.table.map(not_a_formula).assign(format=FORMAT)
        files = {PICTURE: self.picture(), TABLE: table.to_csv(index=False, lineterminator="\n").encode()}
        for name in files:
            check_output(path / name, overwrite)
        for name, content in files.items():
            write_output(path / name, content, overwrite)

    def _repr_html_(self) -> str:
        picture = base64.b64encode(self.picture()).decode()
        image = f'<img alt="Flagged images, with labels and guesses" src="data:image/png;base64,{picture}">'
        return f"<div><p>{escape(repr(self))}</p>{image}</div>"


def flagged(run: Run, data: Benchmark) -> Flagged:
    """What the bias model of `rebalance`, `jtt` or `inferred-domains` got wrong in the run's data.

    The classes take turns in the table, and within each the worst mistake comes first. `chance` is the
    probability that the bias model gave the label. `trust`, from `rebalance` alone, is the probability that
    the label is right.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> list(flagged(evil_lib.train(data, "rebalance", steps=20, width=4), data).table)
    ['row', 'source', 'domain', 'label', 'guess', 'chance', 'trust']
    """
    if not isinstance(run, Run) or not isinstance(data, Benchmark):
        raise InputError("flagged takes a run and its data, as in flagged(train(data, 'rebalance'), data).")
    if "row" not in run.flags:
        method = run.config["method"]
        raise InputError(f"{method} has no bias model. Train with rebalance, jtt or inferred-domains.")
    data = data.as_in(run.result)
    if run.result["data"]["fingerprint"] != data.fingerprint():
        raise InputError("The run was trained on other data. Load it with the options in run.config.")
    train, flags = data.train, run.flags.sort_values("chance", kind="stable")
    sources, labels = train.sources.numpy()[flags.row], train.labels.numpy()[flags.row]
    origin = {"file": [data.origins[source] for source in sources]} if data.origins else {"source": sources}
    names = {
        "domain": [data.domains[domain] for domain in train.domains.numpy()[flags.row]],
        "label": [data.classes[label] for label in labels],
        "guess": [data.classes[guess] for guess in flags.guess],
    }
    table = flags[["row"]].assign(**origin, **names, **flags.drop(columns=["row", "guess"]))
    turns = table.groupby("label").cumcount().to_numpy() * len(data.classes) + labels
    table = table.iloc[turns.argsort()].reset_index(drop=True)
    shown = torch.tensor(table.row[:SHOWN].to_numpy())
    images = read(train.images[shown]) if len(shown) else torch.zeros(0)
    return Flagged(table, images, data.classes, len(train), run.config.get("scout") == "probe")
