"""The training images that a scout got wrong, as a table and as pictures."""

import base64
import os
from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from data_prep.benchmark import Benchmark
from data_prep.photos.stream import read
from data_prep.preview import as_png, mosaic
from data_prep.support.errors import InputError
from data_prep.support.files import user_path, write_atomically
from evil_lib.reports.formats import not_a_formula
from evil_lib.runs.run import Run
from evil_lib.runs.store import FORMAT

COLUMNS, SHOWN, TILE, CAPTION = 10, 30, 84, 32
TABLE, PICTURE = "flagged.csv", "flagged.png"


def _font() -> Any:
    """matplotlib's has many scripts. It is not imported: a GPU node may lack it."""
    package = find_spec("matplotlib")
    files = (
        Path(package.origin).parent.glob("mpl-data/fonts/ttf/DejaVuSans.ttf")
        if package and package.origin
        else ()
    )
    return next((ImageFont.truetype(file, 11) for file in files), ImageFont.load_default(11))


@dataclass(frozen=True, eq=False, repr=False)
class Flagged:
    """`table` has a row for each flagged image. Jupyter shows the first thirty, whose pixels are `images`."""

    table: pd.DataFrame
    images: Tensor
    classes: tuple[str, ...]
    total: int

    def __repr__(self) -> str:
        count = len(self.table)
        return f"The scout got {count:,} of {self.total:,} training images wrong ({count / self.total:.1%})."

    def picture(self) -> bytes:
        """A PNG of the first images, each above its label and the scout's guess."""
        rows = max(1, -(-len(self.images) // COLUMNS))
        sheet = Image.new("RGB", (COLUMNS * (TILE + 4), rows * (TILE + CAPTION)), "white")
        font = _font()
        for place, (image, row) in enumerate(zip(self.images, self.table.itertuples(), strict=False)):
            tile = Image.new("RGB", (TILE, TILE + CAPTION), "white")  # it clips a long name
            pixels = Image.fromarray(mosaic(image[None], rows=1)[:-1, :-1].numpy())
            tile.paste(pixels.resize((TILE, TILE), Image.Resampling.NEAREST))
            label, guess = (self._legible(name, font) for name in (row.label, row.guess))
            caption = f"{label}\nguess: {guess}"
            ImageDraw.Draw(tile).text((0, TILE + 1), caption, "black", font, spacing=1)
            sheet.paste(tile, (place % COLUMNS * (TILE + 4), place // COLUMNS * (TILE + CAPTION)))
        return as_png(sheet)

    def _legible(self, name: str, font: Any) -> str:
        """The class's number, if the font lacks a letter of its name."""
        text, box = " ".join(name.split()), bytes(font.getmask("\uffff"))
        return (
            f"class {self.classes.index(name)}"
            if any(bytes(font.getmask(each)) == box for each in text)
            else text
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes flagged.csv and flagged.png."""
        path = user_path(folder)
        write_atomically(path / PICTURE, self.picture())
        table = self.table.map(not_a_formula).assign(format=FORMAT)
        write_atomically(path / TABLE, table.to_csv(index=False, lineterminator="\n").encode())

    def _repr_html_(self) -> str:
        picture = base64.b64encode(self.picture()).decode()
        return (
            f"<div><p>{escape(repr(self))}</p><img alt=\"Flagged images, with their labels and the scout's "
            f'guesses" src="data:image/png;base64,{picture}"></div>'
        )


def flagged(run: Run, data: Benchmark) -> Flagged:
    """What the scout of `rebalance`, `jtt` or `inferred-domains` got wrong in the run's data.

    The classes take turns in the table, and within each the scout's worst mistake comes first. `chance` is
    the probability that the scout gave the label. `trust`, from `rebalance` alone, is the probability that
    the label is right.

    >>> import data_prep, evil_lib
    >>> data = data_prep.load("full-colored-mnist", digits="sample")
    >>> list(flagged(evil_lib.train(data, "rebalance", steps=20, width=4), data).table)
    ['row', 'source', 'domain', 'label', 'guess', 'chance', 'trust']
    """
    if not isinstance(run, Run) or not isinstance(data, Benchmark):
        raise InputError("flagged takes a run and its data, as in flagged(train(data, 'rebalance'), data).")
    if "row" not in run.flags:
        raise InputError(
            f"{run.config['method']} has no scout. Train with rebalance, jtt or inferred-domains."
        )
    if run.result["data"]["fingerprint"] != data.fingerprint():
        raise InputError("The run was trained on other data. Load it with the options in run.config.")
    train, flags = data.train, run.flags.sort_values("chance", kind="stable")
    sources, domains, labels = (
        column.numpy()[flags.row] for column in (train.sources, train.domains, train.labels)
    )
    table = pd.DataFrame(
        {
            "row": flags.row,
            **(
                {"file": [data.origins[source] for source in sources]}
                if data.origins
                else {"source": sources}
            ),
            "domain": [data.domains[domain] for domain in domains],
            "label": [data.classes[label] for label in labels],
            "guess": [data.classes[guess] for guess in flags.guess],
            **flags.drop(columns=["row", "guess"]).to_dict("series"),
        }
    )
    turns = table.groupby("label").cumcount().to_numpy() * len(data.classes) + labels
    table = table.iloc[turns.argsort()].reset_index(drop=True)
    shown = torch.tensor(table.row[:SHOWN].to_numpy())
    return Flagged(
        table, read(train.images[shown]) if len(shown) else torch.zeros(0), data.classes, len(train)
    )
