"""The scales at which the lessons run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from data_prep.benchmark import Benchmark
from data_prep.support.errors import unknown


@dataclass(frozen=True)
class Profile:
    """One scale: how much data, which networks, and how many steps and seeds."""

    name: str
    data: Mapping[str, Any]  # each goes to the datasets that have it
    photo_size: int
    seeds: int
    steps: int
    step_samples: int | None  # shared among the training domains; None leaves `batch_size` alone
    options: Mapping[str, Any]  # each goes to the methods that have it
    curvature_seeds: int  # lesson 8 trains seven methods and takes their Hessians
    hessian_samples: int
    lanczos_iterations: int
    # What replaces those options for a kind of data, and then for one dataset.
    by_data: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def options_for(self, data: Benchmark, network: str | None = None) -> dict[str, Any]:
        """Returns the options of a run on this data, with the profile's network unless another is named."""
        options = {"steps": self.steps, **self.options}
        if self.step_samples:
            options["batch_size"] = max(2, round(self.step_samples / len(data.train.domains.unique())))
        options |= {**self.by_data.get(data.kind, {}), **self.by_data.get(data.name, {})}
        if network in (None, options.get("network")):
            return options
        # These were chosen for the profile's network. The small one's rate would wreck pretrained weights.
        others = {name: value for name, value in options.items() if name not in ("lr", "freeze_bn")}
        return others | {"network": network}


# EVIL's set-up for photographs: torchvision's first ImageNet weights, under DomainBed's protocol.
RESNET_50 = {
    "network": "resnet50.tv_in1k",
    "freeze_bn": True,
    "lr": 5e-5,
    "batch_size": 32,
    "score_samples": 32,
    "swap_period": 300,
}
PAPER_NETWORKS: dict[str, dict[str, Any]] = {
    "objects": {"network": "sfp-vgg", "lr": 2e-4, "batch_size": 128},
    "photos": RESNET_50,
    "domain-net": {"steps": 15_000, "warmup": 0.06667},  # the paper's 1,000 steps of warm-up
    **{name: {"network": "clip-vit-b16", "lr": 1e-5} for name in ("iwildcam", "fmow", "imagenet")},
}
FEW_OBJECTS = {"train_per_class": 100, "validation_per_class": 20, "test_per_class": 30}
QUICK = Profile(
    name="quick",
    data={"digits": "sample", "objects": "stand-in", **FEW_OBJECTS},
    photo_size=32,
    seeds=3,
    steps=300,
    step_samples=64,
    options={"network": "small-cnn", "width": 8, "lr": 0.01, "score_samples": 32},
    curvature_seeds=2,
    hessian_samples=200,
    lanczos_iterations=20,
)
LAPTOP = Profile(
    name="laptop",
    data={"digits": "full", "objects": "coco"},
    photo_size=64,
    seeds=5,
    steps=1000,
    step_samples=128,
    options={},
    curvature_seeds=5,
    hessian_samples=1000,
    lanczos_iterations=40,
)
# DomainBed's MNIST network and batches, with EVIL's steps, seeds and learning rate.
PAPER = Profile(
    name="paper",
    data={"digits": "full", "objects": "coco"},
    photo_size=224,
    seeds=3,
    steps=5000,
    step_samples=None,
    options={"network": "domainbed-cnn", "lr": 0.001, "schedule": "constant"},
    curvature_seeds=3,
    hessian_samples=4000,
    lanczos_iterations=100,
    by_data=PAPER_NETWORKS,
)
PROFILES = {profile.name: profile for profile in (QUICK, LAPTOP, PAPER)}


def find_profile(name: str) -> Profile:
    if not isinstance(name, str) or name not in PROFILES:
        raise unknown("profile", name, PROFILES)
    return PROFILES[name]
