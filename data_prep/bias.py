"""Bias ratios: how strongly a colour or a scene is tied to the class in each domain."""

from collections.abc import Sequence

import torch
from torch import Tensor

from data_prep.support.errors import InputError

MOST_DOMAINS = 100


def check_ratios(bias: Sequence[float]) -> None:
    if not 2 <= len(bias) <= MOST_DOMAINS:
        raise InputError(
            "bias needs a ratio for each training domain and a last one for the test domain, "
            f"as in bias=0.8,0.6,0.0 (2 to {MOST_DOMAINS} ratios), but got {len(bias)}."
        )


def choose_attributes(labels: Tensor, ratio: float, count: int, generator: torch.Generator) -> Tensor:
    """Exactly the share `ratio` takes its class's colour or scene; the rest take any of the `count`."""
    attributes = torch.randint(count, labels.shape, generator=generator)
    biased = torch.randperm(len(labels), generator=generator)[: round(ratio * len(labels))]
    attributes[biased] = labels[biased]
    return attributes
