"""A benchmark as pictures."""

import base64
from collections.abc import Mapping, Sequence
from html import escape

import torch
from PIL import Image
from torch import Tensor

from data_prep.benchmark import Benchmark, Split
from data_prep.photos.stream import read
from data_prep.samples import as_png

COLUMNS = 10
MOST_PANELS = 8  # of training domains, and again of test domains
WIDEST = 480  # pixels of one domain's grid in Jupyter


def grid_rows(labels: Tensor, class_count: int, rows: int = 3) -> Tensor:
    """Up to `rows` rows of ten samples, sorted so that a column holds one class."""
    count = rows * max(1, COLUMNS // class_count)
    return torch.cat([torch.nonzero(labels == label)[:count, 0] for label in labels.unique()[:COLUMNS]])


def domain_grids(split: Split, domains: Sequence[str], class_count: int) -> dict[str, Split]:
    """A grid's worth of each domain."""
    members = {domain: split.domains == domain for domain in split.domains.unique()[:MOST_PANELS].tolist()}
    return {
        domains[domain]: split[torch.nonzero(inside)[grid_rows(split.labels[inside], class_count), 0]]
        for domain, inside in members.items()
    }


def examples(data: Benchmark) -> dict[str, Split]:
    return {
        name if name.startswith(role.removesuffix("ing")) else f"{role}: {name}": grid
        for role, split in (("training", data.train), ("test", data.test))
        for name, grid in domain_grids(split, data.domains, len(data.classes)).items()
    }


def mosaic(images: Tensor, rows: int = 3) -> Tensor:
    """The images tiled column by column, as one (height, width, 3) picture."""
    count, channels, height, width = images.shape
    if channels == 2:  # DomainBed's red and green
        images = torch.cat([images, torch.zeros_like(images[:, :1])], dim=1)
    columns = -(-count // rows)
    tiles = torch.full((columns * rows, 3, height + 1, width + 1), 255, dtype=torch.uint8)
    tiles[:count, :, :height, :width] = images
    grid = tiles.unflatten(0, (columns, rows)).permute(1, 3, 0, 4, 2)
    return grid.reshape(rows * (height + 1), columns * (width + 1), 3)


def panels_html(grids: Mapping[str, Tensor]) -> str:
    panels = []
    for caption, images in grids.items():
        picture = Image.fromarray(mosaic(images).numpy())
        picture.thumbnail((WIDEST, WIDEST))
        panels.append(
            '<div style="display:inline-block;margin:0 12px 8px 0">'
            f'{escape(caption)}<br><img alt="Samples of {escape(caption)}" '
            f'src="data:image/png;base64,{base64.b64encode(as_png(picture)).decode()}"></div>'
        )
    return "".join(panels)


def preview_html(data: Benchmark) -> str:
    """A set of image files, or one from which anything was left out, also shows its counts."""
    if data.kind == "photos" or data.findings.skipped or data.findings.unreadable:
        from data_prep.inventory import Inventory

        return Inventory.of_benchmark(data)._repr_html_()
    grids = {caption: read(split.images) for caption, split in examples(data).items()}
    return f"<div><p>{escape(repr(data))}</p>{panels_html(grids)}</div>"
