"""Pretrained networks: any of timm's models as a featurizer, weights from a file, and CLIP's text head.

A file may be a state dict, or a checkpoint that has one inside. If it holds two different networks of the
wanted kind, DomainBed's `featurizer` is taken, and any other such file is refused.
"""

import hashlib
import math
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from data_prep.published.imagenet import synsets
from data_prep.support.errors import InputError, file_errors, require_extra
from data_prep.support.files import user_path
from evil_lib.networks.network import ChannelsLast

ALIASES = {"clip-vit-b16": "vit_base_patch16_clip_quickgelu_224.openai"}
A1_FIRST_NORM = 22.81  # of the first convolution of resnet18.a1_in1k; torchvision's is 12.58
HOLDERS = ("model_dict", "model_state_dict", "model_state", "state_dict", "model", "net")
DOMAINBED = "featurizer."  # some of its algorithms keep a second copy, or an average, under other names
CLIP, IN_OPEN_CLIP = "clip-vit-b16", "ViT-B-16-quickgelu"


class Normalise(nn.Module):
    """Scales images by the means and deviations that the model was pretrained with."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float], channels: int) -> None:
        super().__init__()
        for name, values in (("mean", torch.tensor(mean)), ("deviation", torch.tensor(deviation))):
            fitted = values if len(values) == channels else values.mean().repeat(channels)
            self.register_buffer(name, fitted[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation


@cache
def timm_names() -> list[str]:
    import timm

    return [*ALIASES, *timm.list_models()]


def backbone(name: str, image_shape: Sequence[int], pretrained: bool, weights: str | None) -> nn.Module:
    """Returns timm's model as a featurizer: pretrained, from a file of `weights`, or from scratch."""
    import timm

    name, channels = ALIASES.get(name, name), image_shape[0]
    try:
        recipe = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        known = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise InputError(
            f"timm has no weights called {name!r}. It has: {', '.join(known) or 'none'}."
        ) from None
    settings: dict[str, Any] = {"num_classes": 0, "in_chans": channels}
    if recipe is not None and recipe.fixed_input_size:
        settings["img_size"] = tuple(image_shape[1:])
    if weights:
        settings["pretrained_cfg_overlay"] = {"state_dict": _read_weights(name, weights)}
    try:
        model: Any = timm.create_model(name, pretrained=pretrained, **settings)
    except Exception as error:  # the hub, the file and the model each have errors of their own
        cause = " ".join(str(error).split())[:300]
        if weights:
            raise InputError(f"{weights} does not hold the weights of {name}: {cause}") from error
        if pretrained:
            raise InputError(
                f"Could not get a pretrained {name}: {cause}\nName a file with weights=FILE, "
                "or train from scratch with pretrained=false or network=small-cnn."
            ) from error
        raise InputError(f"timm cannot build {name} for these images: {cause}") from error
    if weights:
        # timm passes over the weights that a file lacks. Those stay random, and so differ in a second load.
        twin = timm.create_model(name, pretrained=True, **settings)
        for (key, first), second in zip(model.named_parameters(), twin.parameters(), strict=True):
            if not torch.equal(first, second):
                raise InputError(f"{weights} does not hold the weights of {name}: it lacks {key}.")
    normalise = Normalise(model.pretrained_cfg["mean"], model.pretrained_cfg["std"], channels)
    return nn.Sequential(OrderedDict(normalise=normalise, layout=ChannelsLast(), backbone=model))


@cache
def is_resnet18_a1(name: str, weights: str | None, _content: str | None) -> bool:
    """Returns whether a network starts from timm's `resnet18.a1_in1k`, by either name or from a file."""
    from timm.models import get_pretrained_cfg

    if name.partition(".")[0] != "resnet18":
        return False
    if weights:
        first = _read_weights("resnet18", weights).get("conv1.weight")
        return first is not None and math.isclose(first.float().norm(), A1_FIRST_NORM, rel_tol=1e-3)
    return (name.partition(".")[2] or getattr(get_pretrained_cfg(name), "tag", None)) == "a1_in1k"


def stage_names(featurizer: Any) -> list[str]:
    """Returns timm's own names for the stem and each stage, or for each block of a transformer."""
    stages = getattr(featurizer.backbone, "feature_info", [])
    return list(dict.fromkeys(f"backbone.{stage['module']}" for stage in stages if stage["module"]))


def _read_weights(name: str, weights: str) -> dict[str, Tensor]:
    return without_prefix(read_weights(user_path(weights)), _weight_names(name), user_path(weights))


@cache
def _weight_names(name: str) -> set[str]:
    import timm

    with torch.random.fork_rng(devices=[]):  # the class head is drawn after this
        return {key for key, _ in timm.create_model(name, num_classes=0).named_parameters()}


class _Blank:
    """Stands in for any class or function that a checkpoint names, and keeps nothing of what it is given."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _BlankDict:
    """torch lets a file put items only into the plain kinds of dict, so one stands in for the rest."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def read_weights(path: Path) -> dict[str, Tensor]:
    """Returns a file's tensors. A checkpoint's other objects are never imported, built or called."""
    from timm.models import clean_state_dict, load_state_dict

    try:
        with torch.serialization.safe_globals(_stand_ins(path)):
            state = load_state_dict(str(path), weights_only=True)
        inner = next((state[key] for key in HOLDERS if isinstance(state.get(key), Mapping)), state)
        tensors = clean_state_dict({key: value for key, value in inner.items() if isinstance(value, Tensor)})
    except Exception as error:
        raise InputError(
            f"Cannot read weights from {path} ({type(error).__name__}). It must be a safetensors file, a "
            "PyTorch state dict, or a checkpoint that holds one. A whole pickled model is never opened."
        ) from error
    if not tensors:  # timm would download weights in their place
        raise InputError(f"{path} holds no tensors, at its top or under any of: {', '.join(HOLDERS)}.")
    return tensors


def _stand_ins(path: Path) -> list[Any]:
    with suppress(ValueError):  # safetensors, or torch's old format
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        return [(_BlankDict if name.lower().endswith("dict") else _Blank, name) for name in names]
    return []


def without_prefix(state: dict[str, Tensor], wanted: Collection[str], path: Path) -> dict[str, Tensor]:
    """Returns the part of `state` that has the `wanted` names, after a prefix such as `model.`."""
    counts: dict[str, int] = defaultdict(int)
    for key in state:
        for start in (0, *(at + 1 for at, symbol in enumerate(key) if symbol == ".")):
            counts[key[:start]] += key[start:] in wanted
    most = max(counts.values(), default=0)
    if counts[""] == most or most < len(wanted) / 2:  # timm renames some publishers' keys itself
        return state
    prefixes = [prefix for prefix, count in counts.items() if count == most]
    prefixes = [prefix for prefix in prefixes if prefix.startswith(DOMAINBED)] or prefixes
    first, *others = (
        {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
        for prefix in prefixes
    )
    for prefix, other in zip(prefixes[1:], others, strict=True):
        if not all(key in other and torch.equal(first[key], other[key]) for key in first.keys() & wanted):
            raise InputError(
                f"{path} holds two such networks, under {prefixes[0]!r} and {prefix!r}. "
                "Save the state dict of the one that you want, and name that file."
            )
    return first


@torch.no_grad()
def write_text_head(head: Any, classes: Sequence[str], sentence: str, weights: str | None) -> None:
    """Writes CLIP's zero-shot classifier (Radford et al., 2021) into a linear head.

    `sentence` has `{}` for a class's name, and ImageNet's class ids become OpenCLIP's names. The run then
    takes one step with a learning rate of zero, and is stored like any other.
    """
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
    """Returns a row for each sentence. It has the image's projection folded in, which the featurizer lacks.

    CLIP also divides by the length of the projected image, which changes no image's order of classes.
    """
    texts = torch.cat([clip.encode_text(some, normalize=True) for some in tokens.split(64)])
    return texts @ clip.visual.proj.T


def file_hash(name: str) -> str:
    """Returns a hash of the file's content, which is read again only after it has changed."""
    with file_errors(f"read the weights {name}"):
        status = user_path(name).stat()  # first, as `resolve` has an error of its own for a loop of links
        return _content_hash(user_path(name).resolve(), status.st_ctime_ns, status.st_size)


@cache
def _content_hash(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
