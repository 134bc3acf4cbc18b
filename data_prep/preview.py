"""Showing images: tiled as a mosaic, and with captions on a contact sheet."""

import base64
import io
from collections.abc import Sequence
from html import escape
from importlib.util import find_spec
from itertools import accumulate, zip_longest
from math import ceil
from typing import NamedTuple

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

COLUMNS = 10  # of a mosaic of samples
TILE, GAP, LINE, FONT_SIZE, LONGEST_CAPTION = 56, 6, 18, 13, 230  # pixels


class Caption(NamedTuple):
    text: str
    stand_in: str = "?"  # such as "class 3"; it is drawn if no font has the letters of the text


class Cell(NamedTuple):
    picture: Image.Image | None = None
    captions: Sequence[Caption] = ()  # a line each, under the picture


class ContactSheet(NamedTuple):
    """A table of pictures and captions, which can be drawn as a file or in a notebook."""

    rows: Sequence[Sequence[Cell]]

    def png(self) -> bytes:
        drawn = [[_draw(cell) for cell in row] for row in self.rows]
        widths = [max(each.width for each in column if each) + GAP for column in zip_longest(*drawn)]
        heights = [max(each.height for each in row) + GAP for row in drawn]
        sheet = Image.new("RGB", (GAP + sum(widths), GAP + sum(heights)), "white")
        for row, top in zip(drawn, accumulate(heights, initial=GAP), strict=False):
            for each, left in zip(row, accumulate(widths, initial=GAP), strict=False):
                sheet.paste(each, (left, top))
        sheet.save(file := io.BytesIO(), format="png")
        return file.getvalue()

    def html(self) -> str:
        rows = "".join(f"<tr>{''.join(map(_cell_html, row))}</tr>" for row in self.rows)
        # The classes tell MathJax that a dollar sign in a name is not mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


def grid_rows(labels: Tensor, class_count: int, rows: int = 3) -> Tensor:
    """Returns the indices of up to `rows` rows of ten samples, in which a column holds one class."""
    count = rows * max(1, COLUMNS // class_count)
    return torch.cat([torch.nonzero(labels == label)[:count, 0] for label in labels.unique()[:COLUMNS]])


def mosaic(images: Tensor, rows: int = 3) -> Tensor:
    """Returns the images tiled column by column, as one picture of shape (height, width, 3)."""
    count, channels, height, width = images.shape
    if channels == 2:  # DomainBed's red and green
        images = torch.cat([images, torch.zeros_like(images[:, :1])], dim=1)
    columns = -(-count // rows)
    tiles = torch.full((columns * rows, 3, height + 1, width + 1), 255, dtype=torch.uint8)
    tiles[:count, :, :height, :width] = images
    grid = tiles.unflatten(0, (columns, rows)).permute(1, 3, 0, 4, 2)
    return grid.reshape(rows * (height + 1), columns * (width + 1), 3)


def strip(images: Tensor, height: int = TILE, rows: int = 1) -> Image.Image:
    """Returns the images side by side, as a picture of that height."""
    picture = Image.fromarray(mosaic(images, rows)[:-1, :-1].numpy())
    return picture.resize((round(picture.width * height / picture.height), height), Image.Resampling.BOX)


def _cell_html(cell: Cell) -> str:
    lines = [escape(caption.text) for caption in cell.captions]
    if cell.picture:
        cell.picture.save(file := io.BytesIO(), "jpeg", quality=90, subsampling=0)  # keeps notebooks small
        source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        lines.insert(0, f'<img alt="{" ".join(["Samples", *lines])}" src="{source}">')
    return f'<td style="text-align:left">{"<br>".join(lines)}</td>'


def _draw(cell: Cell) -> Image.Image:
    picture, lines = cell.picture or Image.new("RGB", (0, 0)), [_lettering(each) for each in cell.captions]
    lengths = [min(ceil(font.getlength(text)), LONGEST_CAPTION) for text, font in lines]
    drawn = Image.new("RGB", (max([picture.width, *lengths]), picture.height + LINE * len(lines)), "white")
    drawn.paste(picture)
    for number, (text, font) in enumerate(lines):
        ImageDraw.Draw(drawn).text((0, picture.height + number * LINE), text, "black", font)
    return drawn


def _lettering(caption: Caption) -> tuple[str, ImageFont.FreeTypeFont | ImageFont.ImageFont]:
    """Returns the text to draw, and a font that has its letters."""
    text = " ".join(caption.text[:100].split())
    if not find_spec("matplotlib"):  # a GPU node may lack it, and Pillow's own font has few letters
        return text if text.isascii() else caption.stand_in, ImageFont.load_default(FONT_SIZE)
    from data_prep.support import fonts

    if not (font := fonts.font_with(text)):
        fonts.warn_of_missing_letters()
        text, font = caption.stand_in, fonts.usual_font()
    return text, ImageFont.truetype(font.fname, FONT_SIZE)
