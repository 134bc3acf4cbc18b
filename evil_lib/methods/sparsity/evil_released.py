"""EVIL as its authors' code runs it, with the sparsity the right way round.

Unlike the code, we do not mask GroupNorm's scales, and CORAL prunes too. IRM, REx, DRO and SAM are the same
as without a mask. Fisher and sensitivity are two different rankings, and every objective can use them. If
swaps are fewer than 19 steps apart, the mean of the task's gradients still counts 19 times.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from data_prep.support.options import Count, Period, Share, option
from evil_lib.methods.sparsity.evil import steps_between_swaps, swap_share
from evil_lib.methods.sparsity.first_mask import ScoredMask
from evil_lib.methods.sparsity.rigl import dense_gradients, regrow
from evil_lib.networks.batch_norm import throwaway_buffers
from evil_lib.networks.masked import zero_pruned
from evil_lib.networks.network import Network
from evil_lib.randomness import seeded
from evil_lib.training.parts import Batch
from evil_lib.training.view import TrainerView

TASK_PASSES = 19  # to one domain pass


class ReleasedEVIL(ScoredMask):
    """EVIL's released code: drops the smallest weights, and regrows from zero where gradients are least."""

    alpha: Share = option(0.2, "Largest share of kept weights exchanged in a swap", search=(0.02, 0.5))
    swap_every: Period = option(0.08, "Share of the run between swaps")
    swap_period: Count | None = option(None, "Steps between swaps, ΔT; if set, swap_every is unused")
    swap_for: Share = option(0.6, "Share of the run, from the pruning, in which there are swaps")
    least_domains = 2
    task_total: Tensor  # the last steps' gradients, summed

    def prepare(self, network: Network) -> None:
        self.warmup_steps = 0  # the dense steps use the method's own loss
        self.domain_head = nn.Linear(network.feature_count, self.domain_count).requires_grad_(False)
        self.register_buffer(
            "task_total", 0 * parameters_to_vector(network.featurizer.prunable().values()).detach()
        )

    def before_step(self, trainer: TrainerView) -> None:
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
            costs = {
                name: mixed.abs() for name, mixed in self.mixed_gradients(trainer, batch, window).items()
            }
            regrow(trainer, costs, swap_share(since, self.alpha, end), self.ranking, {"momentum_buffer"})
            self.task_total.zero_()

    def mixed_gradients(self, trainer: TrainerView, batch: Batch, window: int) -> dict[str, Tensor]:
        """19 parts task to 1 part domain, the latter through the kept weights and an untrained head."""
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
