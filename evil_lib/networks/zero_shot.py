"""CLIP's zero-shot classifier (Radford et al., 2021) as the weights of a linear head.

ImageNet's class ids become OpenCLIP's names. The run takes one step with a learning rate of zero, and is
stored like any other.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from data_prep.published.imagenet import synsets
from data_prep.support.errors import InputError, require_extra
from data_prep.support.files import user_path

NETWORK, IN_OPEN_CLIP = "clip-vit-b16", "ViT-B-16-quickgelu"


@torch.no_grad()
def write_text_head(head: Any, classes: Sequence[str], sentence: str, weights: str | None) -> None:
    """`sentence` has `{}` for a class's name."""
    require_extra("clip", "zero_shot", "open_clip")
    import open_clip  # type: ignore[import-untyped, import-not-found]

    try:
        clip = open_clip.create_model(IN_OPEN_CLIP, str(user_path(weights)) if weights else "openai")
    except Exception as error:  # the hub, the file and the model each have errors of their own
        raise InputError(
            f"Could not get CLIP's text encoder: {' '.join(str(error).split())[:300]}\n"
            "With weights=FILE, name a whole OpenCLIP checkpoint, which holds both encoders."
        ) from error
    words = dict(zip(synsets(), open_clip.IMAGENET_CLASSNAMES, strict=True))
    names = [words.get(name, name).replace("_", " ") for name in classes]
    tokens = open_clip.tokenize([sentence.replace("{}", name) for name in names])
    head.weight.copy_(text_weights(clip.eval(), tokens))
    head.bias.zero_()


def text_weights(clip: Any, tokens: Tensor) -> Tensor:
    """A row a sentence. The image's projection is folded in, since the featurizer stops before it.

    CLIP also divides by the length of the projected image, which changes no image's order of classes.
    """
    texts = torch.cat([clip.encode_text(some, normalize=True) for some in tokens.split(64)])
    return texts @ clip.visual.proj.T
