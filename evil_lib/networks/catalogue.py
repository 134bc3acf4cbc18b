"""Networks by name, and the four that are built in."""

import re
from collections import OrderedDict
from collections.abc import Callable, Sequence
from difflib import get_close_matches

import torch
from torch import Tensor, nn

from data_prep.support.errors import InputError
from evil_lib.networks.gates import add_gates
from evil_lib.networks.network import Block, ChannelsLast, Network
from evil_lib.networks.pretrained import backbone, stage_names, timm_names

WIDE_RESNET = re.compile(r"wrn-(\d{1,20})(?:-([1-9]\d{0,19}))?")
USUAL_WIDENING, MOST_WIDENING, MOST_DEPTH = 2, 99, 1000
OWN_NETWORKS: dict[str, Callable[[torch.Size], nn.Module]] = {}
# Channels, in multiples of 4 * width. A max-pool lies between two stages.
VGG_STAGES = ((1,), (2,), (4, 4), (8, 8), (8, 8))
FURTHER_VGG_STAGES = ((8, 8), (8, 8))  # for the objects' 64 pixels


def is_built_in(name: str) -> bool:
    return name in CHAINS or bool(WIDE_RESNET.fullmatch(name))


def is_timm(name: str) -> bool:
    own = is_built_in(name) or name in OWN_NETWORKS
    return not own and name.partition(".")[0] in timm_names()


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
        nearest = get_close_matches(name, [*CHAINS, "wrn-20", *OWN_NETWORKS, *timm_names()], n=1)
        raise InputError(
            f"Unknown network {name!r}.{f' Did you mean {nearest[0]!r}?' if nearest else ''} "
            f"Choose from: {', '.join(CHAINS)}, wrn-DEPTH, wrn-DEPTH-WIDENING, any of timm.list_models(), "
            "or your own, once it is registered."
        )


def built_in(name: str, width: int, image_shape: Sequence[int]) -> nn.Module:
    """Returns the featurizer of that name, which is one of ours."""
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
    """Returns the named featurizer with a new head."""
    if is_built_in(name):
        featurizer = built_in(name, width, image_shape)
    elif name in OWN_NETWORKS:
        featurizer = OWN_NETWORKS[name](torch.Size(image_shape))
        if not isinstance(featurizer, nn.Module):
            raise InputError(
                f"{name} must return a torch.nn.Module, but returned {type(featurizer).__name__}."
            )
    else:
        featurizer = backbone(name, image_shape, pretrained, weights)
    stages = stage_names(featurizer) if is_timm(name) else own_stages(featurizer)
    head = nn.Linear(count_features(name, featurizer, image_shape), class_count)
    network = Network(featurizer, head, image_shape, stages)
    if name == "sfp-vgg":
        add_gates(network)
    return network


def own_stages(featurizer: nn.Module) -> list[str]:
    """Returns the names in its `stages`, or else those of its children that hold weights."""
    named = getattr(featurizer, "stages", None)
    if isinstance(named, list | tuple) and all(isinstance(name, str) for name in named):
        return list(named)
    return [
        name for name, child in featurizer.named_children() if any(w.ndim > 1 for w in child.parameters())
    ]


@torch.no_grad()
def count_features(name: str, featurizer: nn.Module, image_shape: Sequence[int]) -> int:
    """Returns the length of its vector of features, or raises why it gives none for such images."""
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


def small_cnn(image_shape: Sequence[int], width: int) -> nn.Module:
    """Returns three convolutions, flattened. A global mean would hide where the ink is, and favour colour."""

    def block(inputs: int, outputs: int, kernel: int, stride: int, *pool: nn.Module) -> Block:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        return Block(conv, *pool, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    blocks = [
        block(image_shape[0], width, 5, 2),
        block(width, 2 * width, 3, 1, nn.MaxPool2d(2)),
        block(2 * width, 4 * width, 3, 1),
    ]
    return _chain(blocks)


def domainbed_cnn(image_shape: Sequence[int], width: int) -> nn.Module:
    """Returns DomainBed's MNIST network, at its own size when `width` is 16."""
    sizes = [image_shape[0], 4 * width, 8 * width, 8 * width, 8 * width]
    blocks = [
        Block(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.ReLU(True), nn.GroupNorm(8, outputs))
        for inputs, outputs, stride in zip(sizes, sizes[1:], (1, 2, 1, 1), strict=False)
    ]
    return _chain(blocks, nn.AdaptiveAvgPool2d(1))


def _chain(blocks: Sequence[Block], *pool: nn.Module) -> nn.Module:
    stages: OrderedDict[str, nn.Module] = OrderedDict(layout=ChannelsLast())
    stages.update({f"block{number}": block for number, block in enumerate(blocks, start=1)})
    stages["flatten"] = nn.Sequential(*pool, _Flatten())
    return nn.Sequential(stages)


class _Flatten(nn.Flatten):
    """Hands its gradient back channels-last. On mixed layouts, the ReLU before it takes a tenth of a step."""

    def forward(self, maps: Tensor) -> Tensor:
        if maps.requires_grad and not torch.compiler.is_compiling():
            maps.register_hook(_channels_last)
        return maps.flatten(1)


def _channels_last(gradient: Tensor) -> Tensor:
    # Not by `memory_format`, which the vectorised transforms lack.
    return gradient.movedim(1, -1).contiguous().movedim(-1, 1)


def sfp_vgg(image_shape: Sequence[int], width: int) -> nn.Module:
    """Returns SFP's VGG. `build_network` gives it gates whatever the method, as in the authors' code."""
    channels = image_shape[0]
    layers: OrderedDict[str, nn.Module] = OrderedDict(layout=ChannelsLast())
    stages = VGG_STAGES + FURTHER_VGG_STAGES if min(image_shape[1:]) >= 64 else VGG_STAGES
    for number, stage in enumerate(stages, start=1):
        blocks: list[nn.Module] = [nn.MaxPool2d(2)] if number > 1 else []
        for outputs in (4 * width * multiple for multiple in stage):
            conv = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
            nn.init.kaiming_normal_(conv.weight, mode="fan_out")
            blocks.append(Block(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)))
            channels = outputs
        layers[f"stage{number}"] = nn.Sequential(*blocks)
    layers["flatten"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(layers)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.branch = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        )
        reshapes = stride > 1 or inputs != outputs
        self.projection = nn.Conv2d(inputs, outputs, 1, bias=False) if reshapes else None
        self.stride = stride

    def forward(self, maps: Tensor) -> Tensor:
        activated = self.activate(maps)
        if self.projection is not None:
            # Not the convolution's own stride: with under 8 channels, that crashes torch 2.14 on a CPU.
            maps = self.projection(activated[:, :, :: self.stride, :: self.stride])
        return self.branch(activated) + maps


def wide_resnet(channels: int, width: int, depth: int, widening: int) -> nn.Module:
    """Returns a wide residual network (Zagoruyko and Komodakis, 2016), as in EVIL's Table 3.

    It has three stages of n blocks. EVIL's depths count them as 6n + 2 layers, and Zagoruyko's as 6n + 4.
    """
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        layout=ChannelsLast(), stem=nn.Conv2d(channels, width, 3, padding=1, bias=False)
    )
    inputs = width
    for stage in range(3):
        outputs = width * widening * 2**stage
        first = Residual(inputs, outputs, stride=2 if stage else 1)
        others = [Residual(outputs, outputs, stride=1) for _ in range((depth - 2) // 6 - 1)]
        layers[f"stage{stage + 1}"], inputs = nn.Sequential(first, *others), outputs
    layers["flatten"] = nn.Sequential(
        nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    network = nn.Sequential(layers)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return network


CHAINS = {"small-cnn": small_cnn, "domainbed-cnn": domainbed_cnn, "sfp-vgg": sfp_vgg}
