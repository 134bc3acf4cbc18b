"""A bias model for a pretrained network: a linear probe on an early stage, which sees texture and style."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from data_prep.image_files import Images
from data_prep.support.errors import InputError
from evil_lib.methods.linear import LEAST_DEVIATION
from evil_lib.networks.network import Network
from evil_lib.training.evaluation import predict

DECAY = 1.0  # strong, so that the probe finds the main rule and not the exceptions
JUDGED_IMAGES = 4096
LEAST_SKILL, LEAST_SHARE = 1 / 3, 2 / 3  # of a shortcut: by itself, and against the last stage's probe
LEAST_EXCEPTIONS = 10


class Probed(NamedTuple):
    logits: Tensor  # of the early probe
    early_skill: float
    last_skill: float
    mistakes: int

    def objection(self) -> str:
        """Why there is no shortcut to act on, or nothing if there is one."""
        if self.early_skill < max(LEAST_SKILL, LEAST_SHARE * self.last_skill):
            return (
                f"texture and style say little of the class (early skill {self.early_skill:.2f}, "
                f"against {self.last_skill:.2f} at the last stage, where 0 is chance)"
            )
        if self.mistakes < LEAST_EXCEPTIONS:
            return (
                f"texture and style give the class of all but {self.mistakes} images, too few to learn from"
            )
        return ""


def left_out_scores(features: Tensor, labels: Tensor, class_count: int) -> Tensor:
    """Each sample's scores by a ridge regression on all the others, in which the classes weigh alike.

    No sample can be learned by heart, and one solve gives all the regressions.
    """
    features = features.double()
    features = (features - features.mean(0)) / (features.std(0, correction=0) + LEAST_DEVIATION)
    # So large a constant needs so small a weight that the intercept is all but free of the penalty.
    features = torch.column_stack([features, features.new_full((len(labels),), 100)])
    sizes, targets = labels.bincount(), one_hot(labels, class_count).double()
    weighted = features / (sizes[labels] * sizes.count_nonzero())[:, None]
    solved = torch.linalg.solve(features.T @ weighted + DECAY * torch.eye(features.shape[1]), weighted.T)
    leverage = (features * solved.T).sum(1, keepdim=True)
    return ((features @ (solved @ targets) - leverage * targets) / (1 - leverage)).float()


def skill(scores: Tensor, labels: Tensor) -> float:
    """The classes' mean accuracy, scaled so that chance is 0 and no mistake is 1."""
    sizes = labels.bincount()
    hits, classes = (scores.argmax(1) == labels) / sizes[labels], int(sizes.count_nonzero())
    return (hits.sum().item() - 1) / max(1, classes - 1)


def calibrated(scores: Tensor, labels: Tensor) -> Tensor:
    """As logits, at the temperature that fits best."""
    some = slice(None, None, -(-len(labels) // JUDGED_IMAGES))
    return scores * min(
        torch.logspace(0, 3, 31), key=lambda by: cross_entropy(by * scores[some], labels[some]).item()
    )


def stage_features(network: Network, images: Images, last: bool) -> Tensor:
    """The channel means of the stage at a quarter of the depth and then, if asked for, the last features."""
    if not network.stages:
        raise InputError("scout=probe reads an early stage, and this network has none. Use scout=small.")
    means = []

    def keep(_: str, output: Tensor) -> Tensor:
        means.append(output.reshape(*output.shape[:2], -1).mean(2))
        return output

    def features(chunk: Tensor) -> Tensor:
        final = network.featurizer(chunk)
        return torch.column_stack([means.pop(), final]) if last else means.pop()

    with network.at_stages([network.stages[len(network.stages) // 4]], keep):
        return predict(network, images, features)


def probe(network: Network, images: Images, labels: Tensor) -> Probed:
    stride, count = -(-len(labels) // JUDGED_IMAGES), network.class_count
    judged, features = labels[::stride], stage_features(network, images[::stride], last=True)
    early, last = features.tensor_split([-network.feature_count], dim=1)
    skills = [skill(left_out_scores(each, judged, count), judged) for each in (early, last)]
    scores = left_out_scores(early if stride == 1 else stage_features(network, images, False), labels, count)
    return Probed(calibrated(scores, labels), skills[0], skills[1], int((scores.argmax(1) != labels).sum()))
