"""The training set as a method sees it: images, labels and domains, and nothing about the shortcut."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from data_prep.image_files import Images, read
from evil_lib.devices import chunk_size, send
from evil_lib.randomness import stream
from evil_lib.training import augmentation


class Batch(NamedTuple):
    """All that a method may know of a sample. Training domains are numbered from 0."""

    images: Tensor
    labels: Tensor
    domains: Tensor
    rows: Tensor | None = None  # each sample's place in the training set


def read_ahead(pieces: Iterable[Images], device: torch.device) -> Iterator[Tensor]:
    """The pixels of each. While a GPU works on one, a thread decodes the next."""
    if device.type == "cpu":  # the thread would take its time from the step
        yield from map(read, pieces)
        return
    with ThreadPoolExecutor(1) as reader:
        reads = (reader.submit(read, piece) for piece in pieces)
        yield from (now.result() for now, _ in pairwise(chain(reads, [Future[Tensor]()])))


class TrainingSet:
    def __init__(
        self,
        images: Images,
        labels: Tensor,
        domains: Tensor,
        seed: int,
        device: torch.device,
        augmented: bool | str = False,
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

    def rows_of(self, steps: range, size: int) -> Tensor:
        """A line a step, of `size` samples of each domain. A domain is shuffled anew for each epoch."""
        drawn = (self.rows(each, steps.start * size, len(steps) * size) for each in range(self.domain_count))
        return torch.cat([rows.view(len(steps), size) for rows in drawn], 1)

    def augmentation(self, step: int, count: int) -> Tensor:
        draw = augmentation.draw_shifts if self.augmented == "shift" else augmentation.draw
        return draw(count, stream(self.seed, "augmentation", step))

    def batch(self, step: int, size: int) -> Batch:
        """For an event: what that step trains on."""
        batch = self.take(*self.rows_of(range(step, step + 1), size))
        if not self.augmented:
            return batch
        draws = send(self.augmentation(step, len(batch.labels)), batch.images)
        return batch._replace(images=augmentation.transform(batch.images, draws, not draws.is_cpu))

    def draw(self, size: int, generator: torch.Generator, batches: int = 1) -> list[Batch]:
        """Random batches with no sample in common, of up to `size` samples of each domain."""
        size = min(size, *(len(members) // batches for members in self.members))
        orders = [members[torch.randperm(len(members), generator=generator)] for members in self.members]
        return [self.take(*(order[n * size : (n + 1) * size] for order in orders)) for n in range(batches)]

    def evenly_spaced(self, most: int) -> Iterator[Tensor]:
        """Up to `most` evenly spaced images, in pieces and without augmentation."""
        images = self.images[:: -(-len(self.images) // most)]
        chunks = read_ahead(images.split(chunk_size(images.shape, self.device)), self.device)
        return (chunk.to(self.device) / 255 for chunk in chunks)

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
        pixels = None if isinstance(self.images, Tensor) else send(read(self.images[rows]), self.labels)
        return self.gather(send(rows, self.labels), pixels)

    def gather(self, rows: Tensor, pixels: Tensor | None) -> Batch:
        """On the device. A streamed set's `pixels` must be there already."""
        images = read(self.images[rows]) if pixels is None else pixels
        return Batch(images / 255, self.labels[rows], self.domains[rows], rows)
