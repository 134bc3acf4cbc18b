"""EVIL (Huang et al.): Algorithm 1 and Eq. 3."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from data_prep.support.errors import InputError
from data_prep.support.options import Count, Period, Share, convert, option
from evil_lib.methods.sparsity.first_mask import ScoredMask
from evil_lib.methods.sparsity.moments import settle_moments
from evil_lib.methods.sparsity.ranking import choose, smallest
from evil_lib.methods.sparsity.variant_pass import explore_variant
from evil_lib.networks.masked import Masks
from evil_lib.randomness import stream
from evil_lib.training.parts import Batch
from evil_lib.training.view import TrainerView


def swap_share(step: int, alpha: float, steps: int) -> float:
    """S(t, α, T): the share of kept weights to exchange. It falls from α to 0 on a cosine.

    >>> [round(swap_share(step, 0.2, 100), 2) for step in (0, 50, 100)]
    [0.2, 0.1, 0.0]
    """
    return alpha / 2 * (1 + math.cos(min(step, steps) * math.pi / steps))


def reject_and_recall(kept: Tensor, task_gradient: Tensor, domain_gradient: Tensor, share: float) -> Tensor:
    """Eq. 3, on flat tensors. Each ranking is within its own set, so the kept count never changes."""
    pruned = ~kept
    count = min(int(share * int(kept.sum())), int(pruned.sum()))
    reject = smallest(task_gradient.abs(), among=kept, count=count)
    recall = smallest(domain_gradient.abs(), among=pruned, count=count)
    mask = kept.clone()
    mask[reject] = False
    mask[recall] = True
    return mask


def swap(
    masks: Mapping[str, Tensor],
    task_gradients: Mapping[str, Tensor],
    domain_gradients: Mapping[str, Tensor],
    share: float,
    ranking: str = "layer",
) -> Masks:
    """The masks after Eq. 3, ranked within each layer or, with `ranking="global"`, across all.

    >>> masks = {"w": torch.tensor([True, True, False, False])}
    >>> task, domain = {"w": torch.tensor([0.1, -3, 0, 0])}, {"w": torch.tensor([0, 0, -2, 0.5])}
    >>> swap(masks, task, domain, share=0.5)
    {'w': tensor([False,  True, False,  True])}
    """
    for kind, gradients in (("task", task_gradients), ("domain", domain_gradients)):
        for name, mask in masks.items():
            gradient = gradients.get(name)
            if gradient is None or gradient.shape != mask.shape or gradient.isnan().any():
                raise InputError(f"The {kind} gradient of {name} is missing, has the wrong shape or is NaN.")
    rule = partial(reject_and_recall, share=convert("share", share, Share))
    return choose(rule, ranking, masks, task_gradients, domain_gradients)


def steps_between_swaps(options: Any, steps: int) -> int:
    return options.swap_period or max(1, round(options.swap_every * steps))


def swap_steps(options: Any, steps: int) -> range:
    """The multiples of the period that come after the warm-up."""
    period = steps_between_swaps(options, steps)
    return range((int(options.warmup * steps) // period + 1) * period, steps, period)


class EVIL(ScoredMask):
    """Swaps kept weights that the task ignores for pruned ones that the domain ignores (Algorithm 1)."""

    alpha: Share = option(0.2, "Largest share of kept weights exchanged in a swap", search=(0.02, 0.5))
    swap_every: Period = option(0.06, "Share of the run between swaps")
    swap_period: Count | None = option(None, "Steps between swaps, ΔT; if set, swap_every is unused")
    reject: Literal["gradient", "sensitivity", "magnitude"] = option(
        "gradient",
        "What ranks the kept weights: the task's gradient (Eq. 3), that times the weight, or the weight",
    )
    least_domains = 2

    @classmethod
    def least_samples(cls, options: Any, steps: int) -> int:
        """A swap takes two batches of two."""
        return 4 if swap_steps(options, steps) else super().least_samples(options, steps)

    def before_step(self, trainer: TrainerView) -> None:
        super().before_step(trainer)
        if trainer.step in swap_steps(self.options, self.steps):
            trainer.check_finite()
            self.explore(trainer)

    def explore(self, trainer: TrainerView) -> None:
        """Lines 4 and 5 of Algorithm 1."""
        featurizer, before = trainer.network.featurizer, trainer.network.featurizer.masks
        generator = stream(trainer.seed, "swap", trainer.step)
        fitting, held_out = trainer.data.draw(self.score_samples, generator, batches=2)
        targets = self.targets(held_out, generator)

        reject_scores = self.reject_scores(trainer, held_out)
        variant = explore_variant(
            featurizer, (fitting.images, self.targets(fitting, generator)), (held_out.images, targets)
        )
        recall_scores = {name: self.recall_score(g, generator) for name, g in variant.gradients.items()}
        share = swap_share(trainer.step, self.alpha, self.steps)
        featurizer.set_masks(swap(before, reject_scores, recall_scores, share, self.ranking))

        settle_moments(trainer.optimizer, featurizer, before)
        trainer.record(
            "swap",
            swapped=sum(int((mask & ~before[name]).sum()) for name, mask in featurizer.masks.items()),
            head_accuracy=variant.head_accuracy,
            head_chance=int(targets.bincount().max()) / len(targets),
        )

    def reject_scores(self, trainer: TrainerView, batch: Batch) -> dict[str, Tensor]:
        """The kept weights with the smallest absolute score are rejected."""
        weights = trainer.network.featurizer.prunable()
        if self.reject == "magnitude":
            return {name: weight.detach() for name, weight in weights.items()}
        gradients = trainer.gradients(batch, weights)
        if self.reject == "gradient":
            return gradients
        return {name: weights[name].detach() * gradient for name, gradient in gradients.items()}

    def targets(self, batch: Batch, generator: torch.Generator) -> Tensor:
        """What the pruned subnetwork is asked to predict in Eq. 2."""
        return batch.domains

    def recall_score(self, gradient: Tensor, generator: torch.Generator) -> Tensor:
        """The pruned weights with the smallest absolute score are recalled."""
        return gradient
