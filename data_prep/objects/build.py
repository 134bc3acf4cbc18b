"""Objects and backgrounds, put together at the bias ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from data_prep.benchmark import Benchmark, Split
from data_prep.bias import choose_attributes
from data_prep.findings import Findings
from data_prep.objects import backgrounds, stand_ins
from data_prep.objects.annotations import Instance
from data_prep.objects.coco import find_coco
from data_prep.objects.cutouts import cut_all
from data_prep.objects.options import ObjectOptions, SceneOptions
from data_prep.objects.places import Places, find_places
from data_prep.objects.selection import deal, require_enough, require_every_class, usable
from data_prep.support.memory import require_memory

CHUNK = 256  # images pasted at a time, since pasting takes floats
BYTES_A_PIXEL = 14  # at the peak: the cut-outs and the backgrounds, twice each


class Layers(NamedTuple):
    """A benchmark before the pasting. Row k of each is the image whose `source` is k."""

    cutouts: Tensor
    backgrounds: Tensor
    labels: Tensor
    splits: Tensor  # 0, 1 and 2 for training, validation and the test
    domains: Tensor
    attributes: Tensor
    origins: list[str]
    source: str
    findings: Findings


def paste(cutouts: Tensor, backgrounds: Tensor) -> Tensor:
    """mask · photo + (1 − mask) · background. Resizing has left the mask soft at its edge."""
    photo, mask = cutouts[:, :3], cutouts[:, 3:] / 255
    return (mask * photo + (1 - mask) * backgrounds).round().to(torch.uint8)


def build(options: ObjectOptions) -> Benchmark:
    layers = gather_layers(options)
    images = torch.cat(list(map(paste, layers.cutouts.split(CHUNK), layers.backgrounds.split(CHUNK))))
    everything = Split(images, layers.labels, layers.domains, layers.attributes, torch.arange(len(images)))
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(options.data_seed))
    train, validation, test = (everything[order[layers.splits[order] == split]] for split in range(3))
    ratios = ", ".join(f"{ratio:g}" for ratio in options.bias[:-1])
    return Benchmark(
        name="scene-object" if isinstance(options, SceneOptions) else "colored-object",
        options=asdict(options),
        source=layers.source,
        recipe=f"{'Cropped' if options.crop else 'Uncropped'}, at {options.image_size} px; "
        f"bias {ratios} in training and {options.bias[-1]:g} in the test.",
        classes=options.classes,
        domains=(*(f"train-{number}" for number in range(1, len(options.bias))), "test"),
        train=train,
        validation=validation,
        test=test,
        has_shortcut=True,
        kind="objects",
        findings=layers.findings,
        origins=layers.origins,
    )


def gather_layers(options: ObjectOptions) -> Layers:
    places = _places(options)  # first, so that a wrong scene shows before any download
    drawn = options.objects == "stand-in"
    coco = stand_ins.objects() if drawn else find_coco(options.coco)
    annotations = coco.annotations(options.classes)
    require_enough(annotations.instances, options)
    candidates, skipped = usable(annotations.instances, options)
    dealt = deal(candidates, options.limits, options.data_seed)
    require_every_class(dealt, options)

    instances = [instance for members in dealt.values() for instance in members]
    require_memory(len(instances) * options.image_size**2 * BYTES_A_PIXEL)
    paths = coco.photos(instance.photo for instance in instances)
    findings, size = Findings(skipped), options.image_size
    cutouts, fit = cut_all(instances, paths, size, options.crop, findings)
    stays = iter(fit)
    dealt = {name: [instance for instance in members if next(stays)] for name, members in dealt.items()}
    instances = list(compress(instances, fit))

    labels, splits, domains, attributes = _assign(dealt, options)
    if places is None:
        behind, origins = backgrounds.colours(attributes, size)
    else:
        behind, origins = backgrounds.scenes(places, attributes, splits, size, options.data_seed, findings)
    if not options.skip_unreadable:
        folders = {path.parents[1] for path in paths.values()} | ({places.root} if places else set())
        findings.refuse_unreadable(f"the photos in {' and '.join(sorted(map(str, folders)))}")
    require_every_class(dealt, options)
    source = "stand-in objects" if drawn else f"objects of {annotations.photo_count:,} COCO photos"
    return Layers(
        cutouts=cutouts[torch.tensor(fit)],
        backgrounds=behind,
        labels=labels,
        splits=splits,
        domains=domains,
        attributes=attributes,
        origins=[f"{each.origin} {rest}" for each, rest in zip(instances, origins, strict=True)],
        source=f"{source} and {places.name} scenes" if places else source,
        findings=findings,
    )


def _places(options: ObjectOptions) -> Places | None:
    if not isinstance(options, SceneOptions):
        return None
    if options.objects == "stand-in" and options.places is None:
        return stand_ins.scenes(options.scenes)
    return find_places(options.places, options.scenes)


def _assign(dealt: Mapping[str, Sequence[Instance]], options: ObjectOptions) -> tuple[Tensor, ...]:
    """Each image's label, split, domain and background."""
    generator = torch.Generator().manual_seed(options.data_seed)
    labels = torch.tensor([each.label for members in dealt.values() for each in members], dtype=torch.long)
    splits = torch.repeat_interleave(torch.tensor([len(members) for members in dealt.values()]))
    # A split is listed class by class, so dealing in turn gives each domain its share of every class.
    test_domain = len(options.bias) - 1
    domains = torch.where(splits == 2, test_domain, torch.arange(len(labels)) % test_domain)
    attributes = torch.empty_like(labels)
    for split in range(len(dealt)):
        for domain, ratio in enumerate(options.bias):
            members = (splits == split) & (domains == domain)
            attributes[members] = choose_attributes(labels[members], ratio, len(options.classes), generator)
    return labels, splits, domains, attributes
