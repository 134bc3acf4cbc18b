"""Full-colored MNIST: ten digits, ten colours, and a chosen tie between them."""

from dataclasses import asdict, dataclass
from typing import Literal

import torch
from torch import Tensor

from data_prep.benchmark import Benchmark, Split
from data_prep.bias import Ratios, choose_attributes, describe_ratios, domain_names
from data_prep.dataset import ImageCount
from data_prep.digits import SOURCE_NAMES, DigitOptions, load_digits
from data_prep.findings import Findings
from data_prep.support.options import Share, option

# The colours of classes 0 to 9: SFP's for the background, MRM's for the digit.
PALETTES = {
    "background": torch.tensor([
        (255, 0, 0), (0, 128, 0), (255, 255, 0), (128, 42, 42), (160, 32, 240),
        (0, 0, 255), (112, 128, 105), (255, 97, 0), (0, 199, 140), (176, 48, 96),
    ]),
    "digit": torch.tensor([
        (0, 100, 0), (188, 143, 143), (255, 0, 0), (255, 215, 0), (0, 255, 0),
        (65, 105, 225), (0, 225, 225), (0, 0, 255), (255, 20, 147), (160, 160, 160),
    ]),
}  # fmt: skip
VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class FullColoredOptions(DigitOptions):
    paint: Literal["background", "digit"] = option("background", "What takes the colour")
    bias: Ratios = option(
        (0.8, 0.6, 0.0), "Share of each domain given its class's colour; the last is the test domain's"
    )
    samples: ImageCount | None = option(None, "Most training images in a domain; all if unset")
    label_noise: Share = option(0.0, "Share of training and validation labels changed to another class")
    colour_follows: Literal["digit", "label"] = option("digit", "Whose colour a mislabelled image gets")
    test_on: Literal["test", "validation"] = option("test", "Whose digits the test domain has; for tuning")


def paint(digits: Tensor, colours: Tensor, where: str) -> Tensor:
    """A white digit on a coloured background (SFP), or a coloured digit on black (MRM)."""
    rgb = PALETTES[where][colours][:, :, None, None]
    ink = digits[:, None]
    if where == "digit":
        return (ink > 0) * rgb.to(torch.uint8)
    return torch.addcmul(rgb.float(), (255 - rgb) / 255, ink.float()).round_().to(torch.uint8)


def mislabel(labels: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """Exactly that share becomes one of the nine other classes."""
    changed = torch.randperm(len(labels), generator=generator) < round(share * len(labels))
    return (labels + changed * torch.randint(1, 10, labels.shape, generator=generator)) % 10


def describe(options: FullColoredOptions) -> str:
    sentences = {
        f"Coloured {options.paint}; {describe_ratios(options.bias)}": True,
        f"At most {options.samples} images a domain.": options.samples,
        f"{100 * options.label_noise:g}% of training labels are wrong.": options.label_noise,
        "Colours follow the wrong labels.": options.label_noise and options.colour_follows == "label",
        "The test has the validation digits.": options.test_on == "validation",
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def build(options: FullColoredOptions) -> Benchmark:
    digits = load_digits(options.digits)
    generator = torch.Generator().manual_seed(options.data_seed)
    count = len(options.bias) - 1

    noise = torch.Generator().manual_seed(options.data_seed ^ 1)  # its own, so that the colours stay

    def colour_domain(rows: Tensor, domain: int) -> Split:
        true = digits.labels[rows]
        labels = mislabel(true, options.label_noise, noise) if domain < count else true
        followed = labels if options.colour_follows == "label" else true
        colours = choose_attributes(followed, options.bias[domain], 10, generator)
        images = paint(digits.images[rows], colours, options.paint)
        return Split(images, labels, torch.full_like(labels, domain), colours, rows)

    def deal(rows: Tensor) -> Split:
        return Split.join([colour_domain(rows[domain::count], domain) for domain in range(count)])

    pool = torch.nonzero(~digits.reserved)[:, 0]
    pool = pool[torch.randperm(len(pool), generator=generator)]
    held_out = round(VALIDATION_SHARE * len(pool))
    tested = pool[:held_out] if options.test_on == "validation" else torch.nonzero(digits.reserved)[:, 0]
    return Benchmark(
        name="full-colored-mnist",
        options=asdict(options),
        source=SOURCE_NAMES[options.digits],
        recipe=describe(options),
        classes=tuple("0123456789"),
        domains=domain_names(options.bias),
        train=deal(pool[held_out:][: options.samples and options.samples * count]),
        validation=deal(pool[:held_out]),
        test=colour_domain(tested, count),
        has_shortcut=True,
        findings=Findings(groups="class and colour"),
    )
