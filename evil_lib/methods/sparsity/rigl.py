"""Sparsifiers that drop the smallest weights and grow others from zero: RigL, and EVIL's released code."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from data_prep.support.options import Count, Period, Share, ShareBelowOne, option
from evil_lib.methods.sparsity.evil import steps_between_swaps
from evil_lib.methods.sparsity.first_mask import MagnitudeMask, ScoredMask
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.masked import zero_pruned
from evil_lib.networks.network import Network
from evil_lib.randomness import seeded
from evil_lib.sparsity.masks import choose, smallest, swap_share
from evil_lib.training.loop import Trainer
from evil_lib.training.parts import Batch

TASK_PASSES = 19  # to one domain pass


def drop_and_grow(kept: Tensor, weights: Tensor, growth_cost: Tensor, share: float) -> Tensor:
    """Returns the mask after a swap, on flat tensors. A weight that was dropped may grow again at once."""
    mask, count = kept.clone(), int(share * int(kept.sum()))
    mask[smallest(weights.abs(), among=kept, count=count)] = False
    mask[smallest(growth_cost, among=~mask, count=count)] = True
    return mask


def dense_gradients(trainer: Trainer, batch: Batch) -> dict[str, Tensor]:
    """Returns the gradients of pruned weights too. Those are zeros, so unmasking changes no output."""
    featurizer = trainer.network.featurizer
    with featurizer.unmasked():
        return trainer.gradients(batch, featurizer.prunable())


def regrow(
    trainer: Trainer, costs: Mapping[str, Tensor], share: float, ranking: str, clear: set[str]
) -> None:
    """Swaps by `drop_and_grow`. New weights start at zero, and so do their optimiser slots in `clear`."""
    featurizer = trainer.network.featurizer
    before, weights = featurizer.masks, featurizer.prunable()
    featurizer.set_masks(choose(partial(drop_and_grow, share=share), ranking, before, weights, costs))
    zero_pruned(featurizer)
    grown = {name: mask & ~before[name] for name, mask in featurizer.masks.items()}
    for name, new in grown.items():
        state = trainer.optimizers.main.state.get(weights[name], {})
        for slot in clear & state.keys():
            state[slot][new] = 0
    trainer.record("swap", swapped=sum(int(new.sum()) for new in grown.values()))


class RigL(MagnitudeMask):
    """Swaps the smallest weights for pruned ones with the largest task gradient.

    RigL (Evci et al., 2020). The share that is swapped falls on a cosine, and a swap does not replace that
    step's update. The first mask is by magnitude, which is a random pattern in an untrained network and
    spares a pretrained one.
    """

    warmup: ShareBelowOne = option(0.0, "Share of the run trained as dense ERM")
    alpha: Share = option(0.3, "Largest share of kept weights exchanged in a swap", search=(0.02, 0.5))
    swap_every: Period = option(0.02, "Share of the run between swaps")
    swap_until: Share = option(0.75, "Share of the run after which the mask stays")

    def before_step(self, trainer: Trainer) -> None:
        super().before_step(trainer)
        step = trainer.step
        period, end = max(1, round(self.swap_every * self.steps)), round(self.swap_until * self.steps)
        if step == self.settled_at():
            zero_pruned(trainer.network.featurizer)
        elif self.settled_at() < step < end and step % period == 0:
            gradients = dense_gradients(trainer, trainer.data.batch(step, self.run.batch_size))
            costs = {name: -gradient.abs() for name, gradient in gradients.items()}
            slots = {"exp_avg", "exp_avg_sq", "momentum_buffer"}
            regrow(trainer, costs, swap_share(step, self.alpha, end), self.ranking, slots)


class ReleasedEVIL(ScoredMask):
    """EVIL's released code: drops the smallest weights, and regrows from zero where gradients are least.

    Its sparsity is the right way round here. Unlike the code, we do not mask GroupNorm's scales, and CORAL
    prunes too. IRM, REx, DRO and SAM are the same as without a mask. Fisher and sensitivity are two
    different rankings, and every objective can use them. If swaps are fewer than 19 steps apart, the mean of
    the task's gradients still counts 19 times.
    """

    alpha: Share = option(0.2, "Largest share of kept weights exchanged in a swap", search=(0.02, 0.5))
    swap_every: Period = option(0.08, "Share of the run between swaps")
    swap_period: Count | None = option(None, "Steps between swaps, ΔT; if set, swap_every is unused")
    swap_for: Share = option(0.6, "Share of the run, from the pruning, in which there are swaps")
    least_domains = 2
    task_total: Tensor  # the last steps' gradients, summed

    def prepare(self, network: Network) -> None:
        self.warmup_steps = 0  # the dense steps use the method's own loss
        self.domain_head = nn.Linear(network.feature_count, self.domain_count).requires_grad_(False)
        weights = parameters_to_vector(network.featurizer.prunable().values())
        self.register_buffer("task_total", 0 * weights.detach())

    def before_step(self, trainer: Trainer) -> None:
        super().before_step(trainer)
        since = trainer.step - self.settled_at()
        period, end = steps_between_swaps(self.options, self.steps), round(self.swap_for * self.steps)
        if since == 0:
            zero_pruned(trainer.network.featurizer)
        window, steps_to_swap = min(TASK_PASSES, period), -since % period
        if since <= 0 or steps_to_swap >= window or since + steps_to_swap >= end:
            return
        batch = trainer.data.batch(trainer.step, self.run.batch_size)
        self.task_total += torch.cat([g.flatten() for g in dense_gradients(trainer, batch).values()])
        if steps_to_swap == 0:
            mixed = self.mixed_gradients(trainer, batch, window)
            costs = {name: gradient.abs() for name, gradient in mixed.items()}
            regrow(trainer, costs, swap_share(since, self.alpha, end), self.ranking, {"momentum_buffer"})
            self.task_total.zero_()

    def mixed_gradients(self, trainer: Trainer, batch: Batch, window: int) -> dict[str, Tensor]:
        """Returns 19 parts task to 1 part domain, the latter by the kept weights and an untrained head."""
        featurizer = trainer.network.featurizer
        weights = featurizer.prunable()
        with (
            featurizer.unmasked(),
            throwaway_buffers(featurizer),
            seeded(trainer.seed, "swap", trainer.step, device=trainer.device),
        ):
            loss = cross_entropy(self.domain_head(featurizer(batch.images)), batch.domains)
            domain = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        task = (self.task_total / window).split([weight.numel() for weight in weights.values()])
        return {
            name: (TASK_PASSES * mean.view_as(gradient) + gradient) / (TASK_PASSES + 1)
            for name, mean, gradient in zip(weights, task, domain, strict=True)
        }
