"""A task like Waterbirds, made from PACS: one class is mostly lifelike, and the other mostly drawn."""

import random
from dataclasses import dataclass, replace
from itertools import islice

import pandas as pd

from data_prep.benchmark import Benchmark
from data_prep.bias import Ratios, describe_ratios, domain_names
from data_prep.dataset import Dataset, ImageCount
from data_prep.photos.build import build
from data_prep.photos.listing import Listing
from data_prep.published.domainbed import PACS
from data_prep.published.releases import RootOptions
from data_prep.support.errors import InputError
from data_prep.support.options import Seed, option, refuse_unknown

# Groups are numbered by name, so in this order style k is the usual one of class k.
STYLES = {"art or photo": ("art_painting", "photo"), "cartoon or sketch": ("cartoon", "sketch")}


@dataclass(frozen=True)
class StyleBiasOptions(RootOptions):
    lifelike: tuple[str, ...] = option(("dog", "horse"), "PACS's classes that make up the lifelike class")
    drawn: tuple[str, ...] = option(("elephant", "giraffe"), "And those that make up the drawn class")
    bias: Ratios = option(
        (0.95, 0.85, 0.0), "Share of each domain given its class's style; the rest has both styles equally"
    )
    train_per_class: ImageCount = option(700, "Training images of a class, over all training domains")
    validation_per_class: ImageCount = option(100, "Validation images of a class, with the training bias")
    test_per_class: ImageCount = option(400, "Test images of a class")
    data_seed: Seed = option(0, "Seed of the choice of images")
    test_domain: str | None = option(None, "Not for this set, which has its own test images")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.test_domain is not None:
            raise InputError(
                "style-bias has its own test images, so no domain is left out. Drop test_domain."
            )
        for side in ("lifelike", "drawn"):
            names = sorted({name.strip().lower() for name in getattr(self, side)})
            object.__setattr__(self, side, tuple(names))
        if not self.lifelike or not self.drawn or set(self.lifelike) & set(self.drawn):
            raise InputError(
                "lifelike and drawn must each name classes of their own, as in lifelike=dog,horse "
                "drawn=elephant,giraffe."
            )


def wanted(options: StyleBiasOptions, usual: bool) -> dict[tuple[str, str], int]:
    """How many images each split and domain takes of a class, in its usual style or in the other."""
    *training, test = zip(domain_names(options.bias), options.bias, strict=True)
    counts = {}
    # The test comes first, so that its images do not depend on the training bias.
    for split, total, domains in (
        ("test", options.test_per_class, [test]),
        ("validation", options.validation_per_class, training),
        ("train", options.train_per_class, training),
    ):
        exceptions = 0.0  # carried on, so that rounding loses none
        for place, (domain, ratio) in enumerate(domains):
            size, before = len(range(place, total, len(domains))), round(exceptions)
            exceptions += size * (1 - ratio) / 2
            unusual = round(exceptions) - before
            counts[split, domain] = size - unusual if usual else unusual
    return counts


def list_style_bias(options: StyleBiasOptions) -> Listing:
    pacs, rows = PACS.find_and_list(options), []
    refuse_unknown((*options.lifelike, *options.drawn), pacs.classes or (), "PACS class")
    classes = {" or ".join(names): names for names in (options.lifelike, options.drawn)}
    for usual, (label, names) in zip(STYLES, classes.items(), strict=True):
        for style, domains in STYLES.items():
            paths = list(pacs.rows.path[pacs.rows.label.isin(names) & pacs.rows.domain.isin(domains)])
            counts = wanted(options, style == usual)
            if (needed := sum(counts.values())) > len(paths):
                raise InputError(
                    f"style-bias needs {needed:,} images of {label} as {style}, and PACS has {len(paths):,}. "
                    "Lower train_per_class or test_per_class, or name more classes."
                )
            random.Random(f"{options.data_seed} {label} {style}").shuffle(paths)
            unused = iter(paths)
            for (split, domain), count in counts.items():
                rows += [(path, label, domain, style, split) for path in islice(unused, count)]
    table = pd.DataFrame(rows, columns=["path", "label", "domain", "group", "split"], dtype=object)
    note = f"Style has {describe_ratios(options.bias)}"
    return Listing("style-bias", pacs.source, pacs.root, table, classes=list(classes), note=note)


def build_style_bias(options: StyleBiasOptions) -> Benchmark:
    return replace(build(list_style_bias(options), options), has_shortcut=True)


STYLE_BIAS = Dataset(StyleBiasOptions, build_style_bias, list_style_bias)
