"""The training set as a method sees it: images, labels and domains, and nothing about the shortcut."""

from collections.abc import Iterator

import torch
from torch import Tensor

from data_prep.photos.stream import Images, read
from data_prep.support.errors import InputError
from evil_lib.devices import chunk_size, send
from evil_lib.randomness import stream
from evil_lib.training.augmentation import augment
from evil_lib.training.parts import Batch


class TrainingSet:
    def __init__(
        self,
        images: Images,
        labels: Tensor,
        domains: Tensor,
        seed: int,
        device: torch.device,
        augmented: bool = False,
    ) -> None:
        self.images = images.to(device) if isinstance(images, Tensor) else images
        self.labels, self.seed, self.device, self.augmented = labels.to(device), seed, device, augmented
        self._weights: Tensor | None = None
        self.regroup(domains)

    def regroup(self, domains: Tensor) -> None:
        numbered = domains.unique(return_inverse=True)[1]
        self.members = [torch.nonzero(numbered == domain)[:, 0] for domain in numbered.unique()]
        self.domains = numbered.to(self.device)
        self._shuffled: dict[int, tuple[int, Tensor]] = {}

    def weigh(self, weights: Tensor) -> None:
        """From now on, a batch draws each domain's samples in proportion to these."""
        self._weights, self._shuffled = weights.double(), {}

    def chances(self) -> Tensor:
        """Each sample's share of all that the batches draw."""
        chances = torch.ones(len(self.labels)).double() if self._weights is None else self._weights.clone()
        for members in self.members:
            chances[members] /= chances[members].sum() * self.domain_count
        return chances

    @property
    def domain_count(self) -> int:
        return len(self.members)

    def batch(self, step: int, size: int) -> Batch:
        """`size` samples of each domain. A domain is shuffled anew each time it has been gone through."""
        batch = self.take(*(self.rows(domain, step * size, size) for domain in range(self.domain_count)))
        if not self.augmented:
            return batch
        return batch._replace(images=augment(batch.images, stream(self.seed, "augmentation", step)))

    def draw(self, size: int, generator: torch.Generator, batches: int = 1) -> list[Batch]:
        """Random batches with no sample in common, of up to `size` samples of each domain."""
        size = min(size, *(len(members) // batches for members in self.members))
        if size < 2:
            raise InputError(f"Scoring weights needs at least {2 * batches} training samples in each domain.")
        orders = [members[torch.randperm(len(members), generator=generator)] for members in self.members]
        return [self.take(*(order[n * size : (n + 1) * size] for order in orders)) for n in range(batches)]

    def evenly_spaced(self, most: int) -> Iterator[Tensor]:
        """Up to `most` evenly spaced images, in pieces and without augmentation."""
        images = self.images[:: -(-len(self.images) // most)]
        return (
            read(chunk).to(self.device) / 255 for chunk in images.split(chunk_size(images.shape, self.device))
        )

    def rows(self, domain: int, start: int, count: int) -> Tensor:
        members, pieces = self.members[domain], []
        while count > 0:
            epoch, offset = divmod(start, len(members))
            if domain not in self._shuffled or self._shuffled[domain][0] != epoch:
                order = self._epoch(members, stream(self.seed, "batches", domain, epoch))
                self._shuffled[domain] = epoch, order
            pieces.append(self._shuffled[domain][1][offset : offset + count])
            start, count = start + len(pieces[-1]), count - len(pieces[-1])
        return torch.cat(pieces)

    def _epoch(self, members: Tensor, generator: torch.Generator) -> Tensor:
        order = members[torch.randperm(len(members), generator=generator)]
        if self._weights is None:
            return order
        # Systematic resampling: a sample comes up as often as its weight says, to within one.
        ends = self._weights[order].cumsum(0)
        marks = torch.randperm(len(order), generator=generator).double() + torch.rand((), generator=generator)
        return order[torch.searchsorted(ends[:-1], marks * ends[-1] / len(order))]

    def take(self, *pieces: Tensor) -> Batch:
        rows = torch.cat(pieces)
        there = send(rows, self.labels)
        images = (
            self.images[there] if isinstance(self.images, Tensor) else send(read(self.images[rows]), there)
        )
        return Batch(images / 255, self.labels[there], self.domains[there], there)
