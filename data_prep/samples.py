"""Samples with their captions: a row for each class, and a column for each domain."""

import base64
import io
from collections.abc import Collection, Sequence
from html import escape
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from data_prep.benchmark import Split
from data_prep.photos.pixels import as_images
from data_prep.photos.stream import read

TILE, GAP = 56, 10  # pixels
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


def contact_sheet(columns: Collection[Samples]) -> bytes:
    """As a PNG. A number stands for a name whose letters the font lacks."""
    from matplotlib import font_manager

    path = font_manager.findfont("DejaVu Sans")  # matplotlib carries it
    font, letters = ImageFont.truetype(str(path), 14), font_manager.get_font(path).get_charmap()

    def fitted(name: str, number: str, width: int) -> str:
        text = name[:100] if all(ord(letter) in letters for letter in name) else number
        while font.getlength(text) > width:
            text = text[:-2] + "…"
        return text

    rows = {row: fitted(row[1], f"class {row[0]}", LONGEST) for row in _classes(columns)}
    left, top = round(max(map(font.getlength, rows.values()))) + 2 * GAP, 3 * GAP
    width = max(3 * TILE, *(strip.width for column in columns for strip in column.strips.values())) + GAP
    sheet = Image.new("RGB", (left + len(columns) * width, top + len(rows) * (TILE + 4) + GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for at, column in enumerate(columns):
        title = fitted(column.domain, f"domain {at}", width - GAP)
        draw.text((left + at * width, top // 2), title, "black", font, anchor="lm")
    for number, (row, text) in enumerate(rows.items()):
        down = top + number * (TILE + 4)
        draw.text((left - GAP, down + TILE // 2), text, "black", font, anchor="rm")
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
