"""Choosing the objects of each split, and pasting them onto backgrounds at the bias ratios."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain

import pandas as pd
import torch
from torch import Tensor

from data_prep.benchmark import Benchmark, Split
from data_prep.bias import choose_attributes, describe_ratios, domain_names
from data_prep.findings import Findings, Skipped
from data_prep.objects import stand_ins
from data_prep.objects.coco import Coco, Instance, cut_all, find_coco
from data_prep.objects.options import ObjectOptions, SceneOptions
from data_prep.objects.places import Places, colours_behind, find_places, scenes_behind
from data_prep.support.errors import InputError, file_errors, require_memory

CHUNK = 256  # images pasted at a time, since pasting takes floats
BYTES_A_PIXEL = 14  # at the peak: cut-outs, backgrounds and the images, some of them twice
FEWEST = 20  # of a class: in the usual proportions, two each for validation and the test
SMALL = 1024  # COCO calls an object below 32 x 32 pixels small
Dealt = dict[str, list[Instance]]  # the objects of each split


def paste(cutouts: Tensor, backgrounds: Tensor) -> Tensor:
    """Returns mask · photo + (1 − mask) · background. The mask is a cut-out's fourth channel, up to 255.

    Resizing has left the mask soft at its edge, where the two are blended.

    >>> import data_prep, torch
    >>> cutout, background = torch.tensor([200, 200, 200, 51]), torch.tensor([100, 0, 100])
    >>> data_prep.objects.paste(cutout[None], background[None])
    tensor([[120,  40, 120]], dtype=torch.uint8)
    """
    photo, mask = cutouts[:, :3], cutouts[:, 3:] / 255
    return (mask * photo + (1 - mask) * backgrounds).round().to(torch.uint8)


def build_objects(options: ObjectOptions) -> Benchmark:
    return build_with_layers(options)[0]


def build_with_layers(options: ObjectOptions) -> tuple[Benchmark, Tensor, Tensor]:
    """Returns the benchmark, its cut-outs and its backgrounds. Row k is for the image of `source` k."""
    places = _places(options)  # first, so that a wrong scene shows before any download
    coco = stand_ins.objects() if options.objects == "stand-in" else find_coco(options.coco)
    findings = Findings(groups="class and scene" if places else "class and colour")
    size = options.image_size
    dealt, cutouts, source = _objects(coco, options, findings)
    labels, splits, domains, attributes = _assign(dealt, options)
    if places is None:
        behind, origins = colours_behind(attributes, size)
    else:
        behind, origins = scenes_behind(places, attributes, splits, size, options.data_seed, findings)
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
    """Returns the objects of each split, their cut-outs in that order, and their source in words."""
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
    """Returns each image's label, split (0 to 2, in the order of `dealt`), domain and background."""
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


@file_errors()
def construction_steps(data: Benchmark) -> pd.DataFrame:
    """Returns how one training image of each class was made, with a row for each step.

    The steps are photo, mask, object, background and image. The image is one with its class's own
    background, if there is any.

    >>> import data_prep
    >>> data = data_prep.load("colored-object", objects="stand-in", train_per_class=4, image_size=16)
    >>> data_prep.objects.construction_steps(data).step.nunique()
    5
    """
    recipes = {"colored-object": ObjectOptions, "scene-object": SceneOptions}
    if data.kind != "objects" or data.name not in recipes:
        raise InputError(f"Only {' and '.join(recipes)} are built in these steps, not {data.name}.")
    _, cutouts, backgrounds = build_with_layers(recipes[data.name].pick(data.options))
    train, rows = data.train, []
    for label in train.labels.unique().tolist():
        members = train[train.labels == label]
        source = int(members.sources[(members.attributes == label).int().argmax()])
        cutout, background = cutouts[source, None], backgrounds[source, None]
        steps = {
            "photo": cutout[:, :3],
            "mask": cutout[:, 3:].expand(-1, 3, -1, -1),
            "object": paste(cutout, torch.full_like(background, 255)),
            "background": background,
            "image": paste(cutout, background),
        }
        about = {"name": data.classes[label], "source": source, "origin": data.origins[source]}
        rows += [about | {"step": step, "image": image[0].numpy().copy()} for step, image in steps.items()]
    return pd.DataFrame(rows)


def usable(instances: Sequence[Instance], options: ObjectOptions, skipped: list[Skipped]) -> list[Instance]:
    """Returns the objects that may be used, the largest first, and adds the others to `skipped`."""
    kept, taken = [], set()
    for instance in sorted(instances, key=lambda each: (-each.area, each.photo, each.annotation_id)):
        if instance.crowd:
            reason = "a crowd"
        elif not instance.outline:
            reason = "a degenerate polygon or mask"
        elif instance.area < options.min_area:
            reason = "smaller than min_area"
        elif not options.crop and (instance.photo, instance.label) in taken:
            reason = "not the largest of its class in its photo"
        else:
            taken.add((instance.photo, instance.label))
            kept.append(instance)
            continue
        skipped.append(Skipped(instance.origin, reason))
    return kept


def require_enough(instances: Sequence[Instance], options: ObjectOptions) -> None:
    """Refuses too few objects of a class, and says how many there would be with looser options."""
    floor = min(FEWEST, sum(options.limits.values()))

    def count(chosen: ObjectOptions) -> list[int]:
        found = Counter(instance.label for instance in usable(instances, chosen, []))
        return [found[label] for label in range(len(options.classes))]

    present = count(options)
    if min(present) >= floor:
        return
    looser = {} if options.crop else {"crop=true": replace(options, crop=True)}
    if options.min_area > 0:
        area = SMALL if options.min_area > SMALL else 0
        looser[f"min_area={area}"] = replace(options, min_area=area)
        if not options.crop:
            looser[f"min_area={area} crop=true"] = replace(options, min_area=area, crop=True)
    table = pd.DataFrame(
        {"now": present} | {setting: count(chosen) for setting, chosen in looser.items()}, options.classes
    )
    helpful = [setting for setting in looser if table[setting].min() >= floor]
    mend = (
        f"Set {helpful[0].replace(' ', ' and ')}."
        if helpful
        else "No such option is enough: leave the rare classes out with classes=..., or use more of COCO."
    )
    raise InputError(
        f"Too few objects of {', '.join(table.index[table.now < floor])}: each class needs {floor}. "
        f"Usable objects now, and with other options:\n{table.to_string(col_space=12)}\n{mend}"
    )


def deal(instances: Sequence[Instance], limits: Mapping[str, int], seed: int) -> Dealt:
    """Returns each split's objects: up to `limits` of each class, or else all, in those proportions.

    The objects of one photo stay in one split.
    """
    photos: dict[int, dict[str, list[Instance]]] = defaultdict(lambda: defaultdict(list))
    contents: dict[str, Counter[int]] = defaultdict(Counter)
    for instance in instances:
        photos[instance.label][instance.photo].append(instance)
        contents[instance.photo][instance.label] += 1
    home: dict[str, str] = {}
    housed: dict[str, Counter[int]] = {name: Counter() for name in limits}

    def crowding(photo: str, split: str) -> float:
        """How much the photo would add to Σ count² / limit, which is least when counts follow the limits."""
        return sum(n * (2 * housed[split][label] + n) for label, n in contents[photo].items()) / limits[split]

    shuffler = random.Random(seed)
    splits: Dealt = {name: [] for name in limits}
    for label in sorted(photos, key=lambda label: (len(photos[label]), label)):  # the rarest chooses first
        order = shuffler.sample(sorted(photos[label]), len(photos[label]))
        room, free = dict(limits), sum(photo not in home for photo in order)
        for photo in order:
            if not any(room.values()):
                break
            if photo not in home:
                empty = [name for name in limits if not housed[name][label]]
                takers = empty if free <= len(empty) else [name for name in limits if room[name]]
                home[photo] = min(takers, key=partial(crowding, photo))
                housed[home[photo]] += contents[photo]
                free -= 1
            added = photos[label][photo][: room[home[photo]]]
            splits[home[photo]] += added
            room[home[photo]] -= len(added)
    return splits


def require_every_class(splits: Dealt, options: ObjectOptions) -> None:
    domain_count = len(options.bias) - 1
    for name, instances in splits.items():
        present = {instance.label for instance in instances}
        if absent := [each for label, each in enumerate(options.classes) if label not in present]:
            raise InputError(
                f"No {' or '.join(absent)} is left for the {name} split, since a photo serves in only one. "
                "More photos are needed: lower min_area, or leave the class out with classes=..."
            )
        if name != "test" and len(instances) < domain_count:
            raise InputError(
                f"The {name} split has {len(instances)} images for {domain_count} training domains. "
                f"Give bias fewer ratios, or raise {name}_per_class."
            )
