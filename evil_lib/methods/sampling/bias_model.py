"""A bias model: a network that is trained briefly, so that it learns the shortcut and little else."""

import copy
from collections.abc import Callable, Iterator
from itertools import count, islice

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, cross_entropy

from evil_lib.networks.batch_norm import measure_statistics
from evil_lib.networks.network import ChannelsLast
from evil_lib.randomness import stream
from evil_lib.training.batches import Batch, TrainingSet
from evil_lib.training.evaluation import predict

SIDE = 14  # of the small bias model's input
LOOKS, WATCHED_IMAGES, STATISTICS_BATCHES = 10, 4096, 4
SETTLED = 0.1  # the churn below which a bias model has found its rule


class Thumbnail(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        # MPS pools only those sides that `SIDE` divides.
        return adaptive_avg_pool2d(images.cpu() if images.is_mps else images, (SIDE, SIDE)).to(images.device)


def small_bias_model(channels: int, class_count: int, width: int) -> nn.Module:
    """Two convolutions on a thumbnail, and a global mean: quick with colour and texture, slow with shape."""
    layers: list[nn.Module] = [ChannelsLast(), Thumbnail()]
    for inputs in (channels, width):
        layers += [nn.Conv2d(inputs, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, class_count))


def generalised(losses: Tensor, q: float = 0.7) -> Tensor:
    """From cross-entropies to Zhang and Sabuncu's (1 - p^q) / q, which gives up on hard samples."""
    return (1 - (-q * losses).exp()) / q


def _random_batches(data: TrainingSet, size: int) -> Iterator[Batch]:
    for step in count():
        yield data.take(torch.randint(len(data.labels), (size,), generator=stream(data.seed, "scout", step)))


class BiasModel:
    """Trains a network on the pooled training images, without augmentation."""

    def __init__(
        self, network: nn.Module, data: TrainingSet, size: int, lr: float, soften: Callable[[Tensor], Tensor]
    ) -> None:
        self.network, self.data, self.soften = network.to(data.device).train(), data, soften
        self.optimizer = torch.optim.Adam(network.parameters(), lr=lr)
        self.batches = _random_batches(data, size)

    def train(self, steps: int) -> None:
        for batch in islice(self.batches, steps):
            self.optimizer.zero_grad()
            losses = cross_entropy(self.network(batch.images), batch.labels, reduction="none")
            self.soften(losses).mean().backward()
            self.optimizer.step()
        # After so few steps, BatchNorm's running statistics are still far behind.
        measure_statistics(self.network, (batch.images for batch in islice(self.batches, STATISTICS_BATCHES)))

    def train_until_settled(self, most_steps: int) -> tuple[int, float]:
        """Ends with the network whose mistakes had changed least. Returns its step, and that churn."""
        period, best = max(1, most_steps // LOOKS), (0, float("inf"))
        for look, change in enumerate(islice(self._churns(period), LOOKS - 1), start=2):
            if change < best[1]:
                best, weights = (look * period, change), copy.deepcopy(self.network.state_dict())
            if change < SETTLED:
                break
        self.network.load_state_dict(weights)
        return best

    def _churns(self, period: int) -> Iterator[float]:
        stride = -(-len(self.data.labels) // WATCHED_IMAGES)
        images, labels, before = self.data.images[::stride], self.data.labels[::stride].cpu(), None
        while True:
            self.train(period)
            wrong = predict(self.network, images).argmax(1) != labels
            if before is not None:
                # With no mistake left, it has either nothing to find, or the exceptions by heart.
                if not wrong.any():
                    yield 1.0
                    return
                yield churn(before, wrong)
            before = wrong


def churn(before: Tensor, after: Tensor) -> float:
    """Of the samples that either look got wrong, the share that only one did."""
    return int((before ^ after).sum()) / max(1, int((before | after).sum()))
