"""Samples with their captions: a row for each class, and a column for each domain."""

import base64
import io
from collections.abc import Callable, Collection, Sequence
from html import escape
from math import ceil
from typing import Any, NamedTuple

from PIL import Image, ImageDraw, ImageFont

from data_prep.benchmark import Split
from data_prep.photos.pixels import as_images
from data_prep.photos.stream import read

TILE, GAP, LINE = 56, 10, 24  # pixels
PER_CELL = 4
LONGEST = 260  # pixels of a class's name


class Samples(NamedTuple):
    domain: str
    strips: dict[tuple[int, str], Image.Image]  # by the number and the name of their class

    @staticmethod
    def of(domain: str, split: Split, classes: Sequence[str]) -> "Samples":
        strips = {}
        for label in split.labels.unique().tolist():
            images = read(split[split.labels == label][:PER_CELL].images)
            strip = Image.new("RGB", (len(images) * (TILE + 1) - 1, TILE), "white")
            for at, tile in enumerate(as_images(images, (3, TILE, TILE))):
                strip.paste(Image.fromarray(tile.permute(1, 2, 0).numpy()), (at * (TILE + 1), 0))
            strips[label, classes[label]] = strip
        return Samples(domain, strips)


def as_png(picture: Image.Image) -> bytes:
    content = io.BytesIO()
    picture.save(content, format="png")
    return content.getvalue()


def contact_sheet(columns: Collection[Samples], font_with: Callable[[str], Any]) -> bytes:
    """As a PNG. `font_with` gives matplotlib's entry for a font with all the letters of a text, or None.

    A number stands for a name that has a letter which no font has.
    """

    def caption(name: str, number: str, most: int) -> Image.Image:
        name = " ".join(name[:100].split())
        pieces = [name] if font_with(name) else list(name) if all(map(font_with, name)) else [number]
        line, end = Image.new("RGB", (most, LINE), "white"), 0
        for piece in pieces:
            font = ImageFont.truetype(font_with(piece).fname, 14)
            ImageDraw.Draw(line).text((end, LINE * 2 // 3), piece, "black", font, anchor="ls")
            end += ceil(font.getlength(piece))
        if end > most:
            line.paste(caption("…", "", most), (most - 14, 0))
        return line.crop((0, 0, min(end, most), LINE))

    rows = {row: caption(row[1], f"class {row[0]}", LONGEST) for row in _classes(columns)}
    left, top = max(line.width for line in rows.values()) + 2 * GAP, 3 * GAP
    width = max(3 * TILE, *(strip.width for column in columns for strip in column.strips.values())) + GAP
    sheet = Image.new("RGB", (left + len(columns) * width, top + len(rows) * (TILE + 4) + GAP), "white")
    for at, column in enumerate(columns):
        title = caption(column.domain, f"domain {at}", width - GAP)
        sheet.paste(title, (left + at * width, (top - LINE) // 2))
    for number, (row, line) in enumerate(rows.items()):
        down = top + number * (TILE + 4)
        sheet.paste(line, (left - GAP - line.width, down + (TILE - LINE) // 2))
        for at, column in enumerate(columns):
            if row in column.strips:
                sheet.paste(column.strips[row], (left + at * width, down))
    return as_png(sheet)


def samples_html(columns: Collection[Samples]) -> str:
    def cell(column: Samples, row: tuple[int, str]) -> str:
        if row not in column.strips:
            return "<td></td>"
        column.strips[row].save(file := io.BytesIO(), format="jpeg", quality=90)  # keeps notebooks small
        content = base64.b64encode(file.getvalue()).decode()
        words = escape(f"Samples of {row[1]} in {column.domain}")
        return f'<td style="text-align:left"><img alt="{words}" src="data:image/jpeg;base64,{content}"></td>'

    head = "".join(f'<th style="text-align:left">{escape(column.domain)}</th>' for column in columns)
    body = "".join(
        f"<tr><th>{escape(row[1])}</th>{''.join(cell(column, row) for column in columns)}</tr>"
        for row in _classes(columns)
    )
    return f"<table><tr><th></th>{head}</tr>{body}</table>"


def _classes(columns: Collection[Samples]) -> list[tuple[int, str]]:
    return sorted({row for column in columns for row in column.strips})
