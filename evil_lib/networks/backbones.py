"""Any of timm's models as a featurizer: pretrained, from a file, or from scratch."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from data_prep.support.errors import InputError
from data_prep.support.files import user_path
from evil_lib.networks.network import ChannelsLast
from evil_lib.networks.weight_files import read_weights, without_prefix

ALIASES = {"clip-vit-b16": "vit_base_patch16_clip_quickgelu_224.openai"}
A1_FIRST_NORM = 22.81  # of the first convolution of resnet18.a1_in1k; torchvision's is 12.58


class Normalise(nn.Module):
    """To the means and deviations that the model was pretrained with."""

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
        raise InputError(_explain(name, error, pretrained, weights)) from error
    if weights:
        _check_loaded(model, timm.create_model(name, pretrained=True, **settings), name, weights)
    normalise = Normalise(model.pretrained_cfg["mean"], model.pretrained_cfg["std"], channels)
    return nn.Sequential(OrderedDict(normalise=normalise, layout=ChannelsLast(), backbone=model))


@cache
def is_resnet18_a1(name: str, weights: str | None, _content: str | None) -> bool:
    """Whether a network starts from timm's `resnet18.a1_in1k`, under either name or from a file."""
    from timm.models import get_pretrained_cfg

    if name.partition(".")[0] != "resnet18":
        return False
    if weights:
        first = _read_weights("resnet18", weights).get("conv1.weight")
        return first is not None and math.isclose(first.float().norm(), A1_FIRST_NORM, rel_tol=1e-3)
    return (name.partition(".")[2] or getattr(get_pretrained_cfg(name), "tag", None)) == "a1_in1k"


def stage_names(featurizer: Any) -> list[str]:
    """timm's own: the stem and each stage, or each block of a transformer."""
    stages = getattr(featurizer.backbone, "feature_info", [])
    return list(dict.fromkeys(f"backbone.{stage['module']}" for stage in stages if stage["module"]))


def _read_weights(name: str, weights: str) -> dict[str, Tensor]:
    return without_prefix(read_weights(user_path(weights)), _weight_names(name), user_path(weights))


@cache
def _weight_names(name: str) -> set[str]:
    import timm

    with torch.random.fork_rng(devices=[]):  # the class head is drawn after this
        return {key for key, _ in timm.create_model(name, num_classes=0).named_parameters()}


def _check_loaded(model: nn.Module, twin: nn.Module, name: str, weights: str) -> None:
    """timm passes over the weights that a file lacks. Those stay random, and so differ in a second load."""
    for (key, first), second in zip(model.named_parameters(), twin.parameters(), strict=True):
        if not torch.equal(first, second):
            raise InputError(f"{weights} does not hold the weights of {name}: it lacks {key}.")


def _explain(name: str, error: Exception, pretrained: bool, weights: str | None) -> str:
    cause = " ".join(str(error).split())[:300]
    if weights:
        return f"{weights} does not hold the weights of {name}: {cause}"
    if pretrained:
        return (
            f"Could not get a pretrained {name}: {cause}\n"
            "Name a file with weights=FILE, or train from scratch with pretrained=false or network=small-cnn."
        )
    return f"timm cannot build {name} for these images: {cause}"
