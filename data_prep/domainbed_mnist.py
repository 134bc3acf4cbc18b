"""DomainBed's Colored MNIST and Rotated MNIST (Gulrajani and Lopez-Paz, 2021)."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from data_prep.benchmark import Benchmark, Split
from data_prep.digits import SOURCE_NAMES, DigitOptions, load_digits
from data_prep.findings import BY_CLASS, Findings
from data_prep.support.options import option

COLOUR_FLIPS = {"+90%": 0.1, "+80%": 0.2, "-90%": 0.9}
LABEL_FLIP = 0.25
ANGLES = ("0", "15", "30", "45", "60", "75")
HELD_OUT_SHARE = 0.2

# Digits, labels, the domain's name and a generator give images, labels and attributes.
Recipe = Callable[[Tensor, Tensor, str, torch.Generator], tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class ColoredOptions(DigitOptions):
    test_domain: Literal["+90%", "+80%", "-90%"] = option("-90%", "The domain left out of training")


@dataclass(frozen=True)
class RotatedOptions(DigitOptions):
    test_domain: Literal["0", "15", "30", "45", "60", "75"] = option("75", "The angle left out of training")


def colour(
    digits: Tensor, labels: Tensor, domain: str, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Two noisy classes, and a colour that follows the noisy class."""
    noisy = (labels < 5) ^ (torch.rand(len(labels), generator=generator) < LABEL_FLIP)
    colours = noisy ^ (torch.rand(len(labels), generator=generator) < COLOUR_FLIPS[domain])
    lit = torch.stack([~colours, colours], dim=1)
    return digits[:, None] * lit[:, :, None, None], noisy.long(), colours.long()


def rotate(
    digits: Tensor, labels: Tensor, domain: str, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Turned anticlockwise by the domain's angle."""
    from torchvision.transforms.v2 import InterpolationMode, functional

    images = functional.rotate(digits[:, None], float(domain), InterpolationMode.BILINEAR)
    return images, labels, torch.full_like(labels, ANGLES.index(domain))


def leave_one_out(
    options: ColoredOptions | RotatedOptions, domains: tuple[str, ...], make: Recipe, **about: Any
) -> Benchmark:
    """Deal the digits into domains, and split each into DomainBed's "in" and "out" parts."""
    digits = load_digits(options.digits)
    generator = torch.Generator().manual_seed(options.data_seed)
    order = torch.randperm(len(digits.labels), generator=generator)
    inside, outside = {}, {}
    for index, domain in enumerate(domains):
        rows = order[index :: len(domains)]
        images, labels, attributes = make(digits.images[rows], digits.labels[rows], domain, generator)
        split = Split(images, labels, torch.full_like(labels, index), attributes, rows)
        held_out = int(HELD_OUT_SHARE * len(split))
        inside[domain], outside[domain] = split[held_out:], split[:held_out]
    training = [domain for domain in domains if domain != options.test_domain]
    return Benchmark(
        options=asdict(options),
        source=SOURCE_NAMES[options.digits],
        domains=domains,
        train=Split.join([inside[domain] for domain in training]),
        validation=Split.join([outside[domain] for domain in training]),
        test=inside[options.test_domain],
        further={"ood_validation": outside[options.test_domain]},
        **about,
    )


def build_colored(options: ColoredOptions) -> Benchmark:
    recipe = f"Two classes, 25% of labels flipped, red or green ink; tested on {options.test_domain}."
    about = {"name": "colored-mnist", "classes": ("5 to 9", "0 to 4"), "has_shortcut": True}
    findings = Findings(groups="class and colour")
    return leave_one_out(options, tuple(COLOUR_FLIPS), colour, recipe=recipe, findings=findings, **about)


def build_rotated(options: RotatedOptions) -> Benchmark:
    recipe = f"Turned by 0 to 75 degrees; tested on {options.test_domain} degrees."
    about = {"name": "rotated-mnist", "classes": tuple("0123456789"), "has_shortcut": False}
    return leave_one_out(options, ANGLES, rotate, recipe=recipe, findings=Findings(groups=BY_CLASS), **about)
