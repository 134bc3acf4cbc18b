"""Which objects a benchmark uses, and in which split."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from data_prep.findings import Skipped
from data_prep.objects.annotations import Instance
from data_prep.objects.options import ObjectOptions
from data_prep.support.errors import InputError

FEWEST = 20  # of a class: in the usual proportions, two each for validation and the test
SMALL = 1024  # COCO calls an object below 32 x 32 pixels small
Dealt = dict[str, list[Instance]]  # the objects of each split


def usable(instances: Sequence[Instance], options: ObjectOptions, skipped: list[Skipped]) -> list[Instance]:
    kept, taken = [], set()
    for instance in sorted(instances, key=lambda each: (-each.area, each.photo, each.annotation_id)):
        if instance.crowd:
            reason = "a crowd"
        elif instance.outline is None:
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
    """Below the floor, say what each class has, and what it would have with looser options."""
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
    """Up to `limits` of each class, or all in those proportions. A photo's objects stay in one split."""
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
