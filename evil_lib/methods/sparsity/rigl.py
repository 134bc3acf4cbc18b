"""RigL (Evci et al., 2020): drop the smallest weights, and grow those with the largest gradient.

The share that is swapped falls on a cosine, and a swap does not replace that step's update. The first mask
is by magnitude, which is a random pattern in an untrained network and spares a pretrained one.
"""

from collections.abc import Mapping
from functools import partial

from torch import Tensor

from data_prep.support.options import Period, Share, ShareBelowOne, option
from evil_lib.methods.sparsity.evil import swap_share
from evil_lib.methods.sparsity.first_mask import MagnitudeMask
from evil_lib.methods.sparsity.ranking import choose, smallest
from evil_lib.networks.masked import zero_pruned
from evil_lib.training.parts import Batch
from evil_lib.training.view import TrainerView


def drop_and_grow(kept: Tensor, weights: Tensor, growth_cost: Tensor, share: float) -> Tensor:
    """On flat tensors. A weight that was just dropped may grow again at once."""
    mask, count = kept.clone(), int(share * int(kept.sum()))
    mask[smallest(weights.abs(), among=kept, count=count)] = False
    mask[smallest(growth_cost, among=~mask, count=count)] = True
    return mask


def dense_gradients(trainer: TrainerView, batch: Batch) -> dict[str, Tensor]:
    """Of pruned weights too. They are stored as zeros, so lifting the masks leaves the function alone."""
    featurizer = trainer.network.featurizer
    with featurizer.unmasked():
        return trainer.gradients(batch, featurizer.prunable())


def regrow(
    trainer: TrainerView, costs: Mapping[str, Tensor], share: float, ranking: str, clear: set[str]
) -> None:
    """Swap by `drop_and_grow`. New weights start at zero, and so do their optimiser slots in `clear`."""
    featurizer = trainer.network.featurizer
    before, weights = featurizer.masks, featurizer.prunable()
    featurizer.set_masks(choose(partial(drop_and_grow, share=share), ranking, before, weights, costs))
    zero_pruned(featurizer)
    grown = {name: mask & ~before[name] for name, mask in featurizer.masks.items()}
    for name, new in grown.items():
        state = trainer.optimizer.state.get(weights[name], {})
        for slot in clear & state.keys():
            state[slot][new] = 0
    trainer.record("swap", swapped=sum(int(new.sum()) for new in grown.values()))


class RigL(MagnitudeMask):
    """Swaps the smallest weights for pruned ones with the largest task gradient."""

    warmup: ShareBelowOne = option(0.0, "Share of the run trained as dense ERM")
    alpha: Share = option(0.3, "Largest share of kept weights exchanged in a swap", search=(0.02, 0.5))
    swap_every: Period = option(0.02, "Share of the run between swaps")
    swap_until: Share = option(0.75, "Share of the run after which the mask stays")

    def before_step(self, trainer: TrainerView) -> None:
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
