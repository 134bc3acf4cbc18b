"""What we are timed against: DomainBed's protocol as a plain PyTorch loop, or DomainBed's own ERM."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from data_prep.benchmark import Benchmark, Split
from evil_lib.training.loop import Trainer

EVALUATION_BATCH = 64


class PlainERM(nn.Module):
    """With the interface of DomainBed's algorithms."""

    def __init__(self, featurizer: nn.Module, head: nn.Module, lr: float) -> None:
        super().__init__()
        self.network = nn.Sequential(featurizer, head)
        self.optimizer = torch.optim.Adam(self.parameters(), lr=lr)

    def update(self, minibatches: Sequence[tuple[Tensor, Tensor]]) -> float:
        images, labels = (torch.cat(values) for values in zip(*minibatches, strict=True))
        loss = cross_entropy(self.network(images), labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def predict(self, images: Tensor) -> Tensor:
        return self.network(images)


def domainbeds_erm(checkout: str, trainer: Trainer) -> Any:
    sys.path.insert(0, checkout)
    from domainbed import algorithms, hparams_registry  # type: ignore[import-not-found]

    settings = hparams_registry.default_hparams("ERM", "ColoredMNIST")
    network = trainer.network
    theirs = algorithms.ERM(network.image_shape, network.class_count, trainer.data.domain_count, settings)
    ours = dict(network.featurizer.module.named_parameters()) | dict(network.head.named_parameters())
    for name, weight in theirs.network.named_parameters():
        layer, kind = name.split(".")[-2:]
        if layer.startswith("conv"):
            kind = f"block{layer[4:]}.conv.{kind}"
        elif layer.startswith("bn"):
            kind = f"block{int(layer[2:]) + 1}.after.1.{kind}"
        weight.data.copy_(ours[kind])
    return theirs.to(trainer.device)


class Baseline:
    """It starts from our weights and draws our batches, so that the two should select the same network."""

    def __init__(self, data: Benchmark, trainer: Trainer, checkout: str | None) -> None:
        self.data, self.device, size = data, trainer.device, trainer.options.batch_size
        featurizer: Any = trainer.network.featurizer.module
        if checkout:
            self.algorithm = domainbeds_erm(checkout, trainer)
        else:
            featurizer.layout = nn.Identity()
            self.algorithm = PlainERM(featurizer, trainer.network.head, trainer.options.lr)

        def rows(domain: int) -> Iterator[list[int]]:
            for step in range(trainer.options.steps):
                yield trainer.data.rows(domain, step * size, size).tolist()

        training = TensorDataset(data.train.inputs, data.train.labels)
        loaders = [
            DataLoader(training, batch_sampler=rows(domain)) for domain in range(trainer.data.domain_count)
        ]
        self.batches = zip(*loaders, strict=True)

    def advance(self) -> None:
        self.algorithm.update([(x.to(self.device), y.to(self.device)) for x, y in next(self.batches)])

    @torch.no_grad()
    def accuracy(self, split: Split) -> float:
        self.algorithm.eval()
        hits = sum(
            (self.algorithm.predict(x.to(self.device)).argmax(1) == y.to(self.device)).sum().item()
            for x, y in DataLoader(TensorDataset(split.inputs, split.labels), EVALUATION_BATCH)
        )
        self.algorithm.train()
        return hits / len(split)

    def job(self, steps: int, period: int) -> tuple[int, float]:
        """Every split is evaluated at every checkpoint. Returns the selected step and its test accuracy."""
        seen = []
        for step in range(1, steps + 1):
            self.advance()
            if step % period == 0:
                scores = {
                    name: self.accuracy(s) for name, s in {**self.data.splits, **self.data.further}.items()
                }
                seen.append((scores["validation"], step, scores["test"]))
        return max(seen)[1:]
