"""How a benchmark's images came about, for showing."""

import pandas as pd
import torch

from data_prep.benchmark import Benchmark
from data_prep.objects.build import build_with_layers, paste
from data_prep.objects.options import ObjectOptions, SceneOptions
from data_prep.support.errors import InputError, file_errors


@file_errors()
def construction_steps(data: Benchmark) -> pd.DataFrame:
    """One training image of each class, a row a step: photo, mask, object, background and image.

    It is one with the class's own background, if there is any.

    >>> import data_prep
    >>> data = data_prep.load("colored-object", objects="stand-in", train_per_class=4, image_size=16)
    >>> construction_steps(data).step.nunique()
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
