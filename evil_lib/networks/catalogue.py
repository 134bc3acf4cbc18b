"""Networks by name."""

import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches

import torch
from torch import nn

from data_prep.support.errors import InputError
from evil_lib.networks import backbones
from evil_lib.networks.convolutional import domainbed_cnn, small_cnn
from evil_lib.networks.gates import add_gates
from evil_lib.networks.network import Network
from evil_lib.networks.vgg import sfp_vgg
from evil_lib.networks.wide_resnet import wide_resnet

CHAINS = {"small-cnn": small_cnn, "domainbed-cnn": domainbed_cnn, "sfp-vgg": sfp_vgg}
WIDE_RESNET = re.compile(r"wrn-(\d{1,20})(?:-([1-9]\d{0,19}))?")
USUAL_WIDENING, MOST_WIDENING, MOST_DEPTH = 2, 99, 1000
OWN_NETWORKS: dict[str, Callable[[torch.Size], nn.Module]] = {}


def is_built_in(name: str) -> bool:
    return name in CHAINS or bool(WIDE_RESNET.fullmatch(name))


def is_timm(name: str) -> bool:
    own = is_built_in(name) or name in OWN_NETWORKS
    return not own and name.partition(".")[0] in backbones.timm_names()


def check_name(name: str) -> None:
    if wide := WIDE_RESNET.fullmatch(name):
        if int(wide[1]) > MOST_DEPTH or int(wide[2] or 1) > MOST_WIDENING:
            raise InputError(
                f"A Wide ResNet's depth is at most {MOST_DEPTH} and its widening at most {MOST_WIDENING}, "
                f"but got {name}."
            )
        if int(wide[1]) < 8 or int(wide[1]) % 6 not in (2, 4):
            raise InputError(
                f"A Wide ResNet's depth is 6n + 2 or 6n + 4, as in wrn-20 or wrn-16, not {wide[1]}."
            )
    elif not (name in CHAINS or name in OWN_NETWORKS or is_timm(name)):
        nearest = get_close_matches(name, [*CHAINS, "wrn-20", *OWN_NETWORKS, *backbones.timm_names()], n=1)
        raise InputError(
            f"Unknown network {name!r}.{f' Did you mean {nearest[0]!r}?' if nearest else ''} "
            f"Choose from: {', '.join(CHAINS)}, wrn-DEPTH, wrn-DEPTH-WIDENING, any of timm.list_models(), "
            "or your own, once it is registered."
        )


def built_in(name: str, width: int, image_shape: Sequence[int]) -> nn.Module:
    if wide := WIDE_RESNET.fullmatch(name):
        return wide_resnet(image_shape[0], width, int(wide[1]), int(wide[2] or USUAL_WIDENING))
    return CHAINS[name](image_shape, width)


def build_network(
    name: str,
    width: int,
    image_shape: Sequence[int],
    class_count: int,
    pretrained: bool = False,
    weights: str | None = None,
) -> Network:
    if is_built_in(name):
        featurizer = built_in(name, width, image_shape)
    elif name in OWN_NETWORKS:
        featurizer = OWN_NETWORKS[name](torch.Size(image_shape))
        if not isinstance(featurizer, nn.Module):
            raise InputError(
                f"{name} must return a torch.nn.Module, but returned {type(featurizer).__name__}."
            )
    else:
        featurizer = backbones.backbone(name, image_shape, pretrained, weights)
    stages = backbones.stage_names(featurizer) if is_timm(name) else own_stages(featurizer)
    head = nn.Linear(count_features(name, featurizer, image_shape), class_count)
    network = Network(featurizer, head, image_shape, stages)
    if name == "sfp-vgg":
        add_gates(network)
    return network


def own_stages(featurizer: nn.Module) -> list[str]:
    """The names in its `stages`, or else its children that hold weights."""
    named = getattr(featurizer, "stages", None)
    if isinstance(named, list | tuple) and all(isinstance(name, str) for name in named):
        return list(named)
    return [
        name for name, child in featurizer.named_children() if any(w.ndim > 1 for w in child.parameters())
    ]


@torch.no_grad()
def count_features(name: str, featurizer: nn.Module, image_shape: Sequence[int]) -> int:
    try:
        features = featurizer.eval()(torch.zeros(1, *image_shape))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(
            f"{name} cannot take images of shape {tuple(image_shape)}: {error}. Try another image_size."
        ) from error
    featurizer.train()
    if not isinstance(features, torch.Tensor) or features.ndim != 2:
        raise InputError(f"{name} must give one vector of features an image, of shape (n, features).")
    return features.shape[1]
