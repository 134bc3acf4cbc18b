"""Augmentation of a whole batch at once, on its own device: a small shift, or DomainBed's recipe.

Every image has its own changes. They are drawn on the CPU, and handed in as one tensor.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

CROP_AREA, CROP_RATIO, CROP_TRIES = (0.7, 1.0), 4 / 3, 10
JITTER, GREY_SHARE = 0.3, 0.1
SHIFT = 1 / 16  # of the side, at most
LUMA = (0.2989, 0.587, 0.114)


def draw_shifts(count: int, generator: torch.Generator) -> Tensor:
    """Returns a row for each image: how far it moves down and across, from -1 to 1."""
    return 2 * torch.rand(count, 2, generator=generator) - 1


def shift(images: Tensor, draws: Tensor) -> Tensor:
    """Returns the images moved by whole pixels, with the edge repeated, so that shape and colour stay."""
    for axis in (2, 3):
        side = images.shape[axis]
        moves = (draws[:, axis - 2, None] * side * SHIFT).round().long()
        places = (torch.arange(side, device=images.device) + moves).clamp(0, side - 1)
        places = places[:, None, :, None] if axis == 2 else places[:, None, None, :]
        images = images.gather(axis, places.expand_as(images))
    return images


def draw(count: int, generator: torch.Generator) -> Tensor:
    """Returns a row for each image: its box, its four colour changes and their order, its flip and grey."""
    flipped = torch.rand(1, count, generator=generator) < 0.5
    boxes = draw_boxes(count, generator)
    amounts = 2 * torch.rand(4, count, generator=generator) - 1
    order = torch.rand(4, count, generator=generator).argsort(0)
    greyed = torch.rand(1, count, generator=generator) < GREY_SHARE
    return torch.cat([boxes.T, amounts, order, flipped, greyed]).T


def transform(images: Tensor, draws: Tensor, fixed_shapes: bool) -> Tensor:
    """Returns the images, which are RGB floats from 0 to 1, changed as their `draws` say.

    With `fixed_shapes`, no shape depends on the values of the draws, which a GPU and a graph need.
    """
    if draws.shape[1] == 2:
        return shift(images, draws)
    boxes, amounts, order, (flipped, greyed) = draws.T.split(4)
    images, amounts = crop(images, boxes.T, flipped), JITTER * amounts[:, :, None, None, None]
    images = (recolour_all if fixed_shapes else recolour_by_rows)(images, amounts, order)
    return torch.where(greyed[:, None, None, None] == 1, grey(images).clamp_(0, 1), images)


def recolour_by_rows(images: Tensor, amounts: Tensor, order: Tensor) -> Tensor:
    """Returns the images after four turns, in each of which an image gets the change that `order` names."""
    for choices in order:
        for number, change in enumerate((brightness, contrast, saturation, hue)):
            rows = torch.nonzero(choices == number)[:, 0]
            images[rows] = change(images[rows], amounts[number][rows]).clamp_(0, 1)
    return images


def recolour_all(images: Tensor, amounts: Tensor, order: Tensor) -> Tensor:
    """Returns the same, from whole batches. The hue is costly, so all images have it changed together."""
    order = order[:, :, None, None, None]
    hue_done = (order == 3).cumsum(0) > 0
    before, after = order.where(~hue_done, 3)[:-1], order.where(hue_done, 3)[1:]
    for turn, choices in enumerate((*before, *after)):
        if turn == len(before):
            images = hue(images, amounts[3]).clamp_(0, 1)
        brighter, harder, richer = (amounts[number] * (choices == number) for number in range(3))
        greys = grey(images)
        centre = torch.where(choices == 1, greys.mean((2, 3), keepdim=True), greys)
        images = (images * (1 + brighter) + (harder + richer) * (images - centre)).clamp_(0, 1)
    return images


def draw_boxes(count: int, generator: torch.Generator) -> Tensor:
    """Returns rows of left, top, width and height, as shares of the side: the first try that fits."""
    area = torch.empty(count, CROP_TRIES, 1).uniform_(*CROP_AREA, generator=generator)
    stretch = torch.empty_like(area).uniform_(-1, 1, generator=generator) * math.log(CROP_RATIO)
    sides = (area * torch.cat([stretch, -stretch], 2).exp()).sqrt()
    sides = torch.cat([sides, torch.ones(count, 1, 2)], 1)
    sides = sides[torch.arange(count), (sides <= 1).all(2).int().argmax(1)]
    return torch.cat([torch.rand(count, 2, generator=generator) * (1 - sides), sides], 1)


def crop(images: Tensor, boxes: Tensor, flipped: Tensor) -> Tensor:
    corners, sides = boxes.chunk(2, dim=1)
    scales = torch.stack([sides[:, 0] * (1 - 2 * flipped.float()), sides[:, 1]], 1)
    maps = torch.cat([scales.diag_embed(), (2 * corners + sides - 1)[:, :, None]], 2)
    grid = affine_grid(maps, list(images.shape), align_corners=False)
    if images.is_mps:  # which may lack border padding; it is the same to stop at the outer pixels' centres
        reach = 1 - 1 / images.shape[-1]
        return grid_sample(images, grid.clamp(-reach, reach), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def brightness(images: Tensor, amount: Tensor) -> Tensor:
    return images * (1 + amount)


def contrast(images: Tensor, amount: Tensor) -> Tensor:
    return images + amount * (images - grey(images).mean((2, 3), keepdim=True))


def saturation(images: Tensor, amount: Tensor) -> Tensor:
    return images + amount * (images - grey(images))


def hue(images: Tensor, turn: Tensor) -> Tensor:
    """Returns the images with the colour wheel turned, which keeps each pixel's highest and lowest value."""
    red, green, blue = images.split(1, dim=1)
    highest = images.amax(1, keepdim=True)
    chroma = highest - images.amin(1, keepdim=True)
    on_green = torch.where(green == highest, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(red == highest, green - blue, on_green) / chroma.clamp_min(1e-12) + 6 * turn
    places = torch.cat([sixths + 5, sixths + 3, sixths + 1], 1) % 6
    return highest - chroma * torch.minimum(places, 4 - places).clamp(0, 1)
