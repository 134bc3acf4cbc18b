"""Objects and backgrounds, put together at the bias ratios."""

from dataclasses import asdict
from itertools import chain

import torch
from torch import Tensor

from data_prep.benchmark import Benchmark, Split
from data_prep.bias import choose_attributes, describe_ratios, domain_names
from data_prep.findings import Findings
from data_prep.objects import backgrounds, stand_ins
from data_prep.objects.coco import Coco, find_coco
from data_prep.objects.cutouts import cut_all
from data_prep.objects.options import ObjectOptions, SceneOptions
from data_prep.objects.places import Places, find_places
from data_prep.objects.selection import Dealt, deal, require_enough, require_every_class, usable
from data_prep.support.memory import require_memory

CHUNK = 256  # images pasted at a time, since pasting takes floats
BYTES_A_PIXEL = 14  # at the peak: cut-outs, backgrounds and the images, some of them twice


def paste(cutouts: Tensor, backgrounds: Tensor) -> Tensor:
    """mask · photo + (1 − mask) · background. Resizing has left the mask soft at its edge."""
    photo, mask = cutouts[:, :3], cutouts[:, 3:] / 255
    return (mask * photo + (1 - mask) * backgrounds).round().to(torch.uint8)


def build(options: ObjectOptions) -> Benchmark:
    return build_with_layers(options)[0]


def build_with_layers(options: ObjectOptions) -> tuple[Benchmark, Tensor, Tensor]:
    """Also the cut-outs and the backgrounds. Row k of each is for the image whose `source` is k."""
    places = _places(options)  # first, so that a wrong scene shows before any download
    coco = stand_ins.objects() if options.objects == "stand-in" else find_coco(options.coco)
    findings = Findings(groups="class and scene" if places else "class and colour")
    size = options.image_size
    dealt, cutouts, source = _objects(coco, options, findings)
    labels, splits, domains, attributes = _assign(dealt, options)
    if places is None:
        behind, origins = backgrounds.colours(attributes, size)
    else:
        behind, origins = backgrounds.scenes(places, attributes, splits, size, options.data_seed, findings)
    if not options.skip_unreadable:
        findings.refuse_unreadable(f"the photos of {coco.root}" + (f" and {places.root}" if places else ""))
    require_every_class(dealt, options)

    images = torch.cat(list(map(paste, cutouts.split(CHUNK), behind.split(CHUNK))))
    everything = Split(images, labels, domains, attributes, torch.arange(len(images)))
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(options.data_seed))
    train, validation, test = (everything[order[splits[order] == split]] for split in range(3))
    data = Benchmark(
        name="scene-object" if places else "colored-object",
        options=asdict(options),
        source=f"{source} and {places.name} scenes" if places else source,
        recipe=f"{'Cropped' if options.crop else 'Uncropped'}, at {size} px; {describe_ratios(options.bias)}",
        classes=options.classes,
        domains=domain_names(options.bias),
        train=train,
        validation=validation,
        test=test,
        has_shortcut=True,
        kind="objects",
        findings=findings,
        origins=[f"{each.origin} {rest}" for each, rest in zip(chain(*dealt.values()), origins, strict=True)],
    )
    return data, cutouts, behind


def _objects(coco: Coco, options: ObjectOptions, findings: Findings) -> tuple[Dealt, Tensor, str]:
    """The objects of each split, their cut-outs in that order, and their source in words."""
    instances, photo_count = coco.annotations(options.classes)
    require_enough(instances, options)
    dealt = deal(usable(instances, options, findings.skipped), options.limits, options.data_seed)
    require_every_class(dealt, options)

    chosen = list(chain(*dealt.values()))
    require_memory(len(chosen) * options.image_size**2 * BYTES_A_PIXEL)
    paths = coco.photos(instance.photo for instance in chosen)
    cutouts, fit = cut_all(chosen, paths, options.image_size, options.crop, findings)
    stays = iter(fit)
    dealt = {name: [instance for instance in members if next(stays)] for name, members in dealt.items()}
    source = f"objects of {photo_count:,} COCO photos" if options.objects == "coco" else "stand-in objects"
    return dealt, cutouts[torch.tensor(fit)], source


def _places(options: ObjectOptions) -> Places | None:
    if not isinstance(options, SceneOptions):
        return None
    if options.objects == "stand-in" and options.places is None:
        return stand_ins.scenes(options.scenes)
    return find_places(options.places, options.scenes)


def _assign(dealt: Dealt, options: ObjectOptions) -> tuple[Tensor, ...]:
    """Each image's label, split (0 to 2, in the order of `dealt`), domain and background."""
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
