"""EVIL with one ingredient changed. If an ingredient matters, its control should do worse."""

import torch
from torch import Tensor

from evil_lib.methods.sparsity.evil import EVIL
from evil_lib.training.parts import Batch


class RandomRecall(EVIL):
    """Control: EVIL that recalls pruned weights at random."""

    def recall_score(self, gradient: Tensor, generator: torch.Generator) -> Tensor:
        return torch.rand(gradient.shape, generator=generator).to(gradient.device)


class LargestRecall(EVIL):
    """Control: EVIL that recalls the weights with the largest domain gradient."""

    def recall_score(self, gradient: Tensor, generator: torch.Generator) -> Tensor:
        return gradient.abs().reciprocal()


class ClassLabels(EVIL):
    """Control: EVIL with class labels in Eq. 2, which the paper's Fig. 3a calls RigL."""

    least_domains = 1

    def targets(self, batch: Batch, generator: torch.Generator) -> Tensor:
        return batch.labels


class ShuffledDomains(EVIL):
    """Control: EVIL with the domain labels of Eq. 2 shuffled."""

    def targets(self, batch: Batch, generator: torch.Generator) -> Tensor:
        order = torch.randperm(len(batch.domains), generator=generator)
        return batch.domains[order.to(batch.domains.device)]
