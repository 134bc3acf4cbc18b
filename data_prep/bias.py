"""Bias ratios: how strongly a colour or a scene is tied to the class in each domain."""

from collections.abc import Sequence
from typing import Annotated

import torch
from torch import Tensor

from data_prep.support.options import Bounds, Share

RATIOS = "2 to 100 ratios: one for each training domain and a last one for the test domain, as in 0.8,0.6,0.0"
Ratios = Annotated[tuple[Share, ...], Bounds(RATIOS, lambda ratios: 2 <= len(ratios) <= 100)]


def domain_names(bias: Sequence[float]) -> tuple[str, ...]:
    return (*(f"train-{number}" for number in range(1, len(bias))), "test")


def describe_ratios(bias: Sequence[float]) -> str:
    return f"bias {', '.join(f'{ratio:g}' for ratio in bias[:-1])} in training and {bias[-1]:g} in the test."


def choose_attributes(labels: Tensor, ratio: float, count: int, generator: torch.Generator) -> Tensor:
    """Returns a colour or a scene for each label, as a number below `count`.

    Exactly the share `ratio` gets the one of its own class, and the rest get any of them.

    >>> import data_prep, torch
    >>> data_prep.choose_attributes(torch.tensor([3, 1, 4]), 1.0, 10, torch.Generator())
    tensor([3, 1, 4])
    """
    attributes = torch.randint(count, labels.shape, generator=generator)
    biased = torch.randperm(len(labels), generator=generator)[: round(ratio * len(labels))]
    attributes[biased] = labels[biased]
    return attributes
