"""The bias model's two groups as domains, in the spirit of EIIL (Creager et al., 2021)."""

import torch

from data_prep.support.errors import InputError
from evil_lib.methods.sampling.flagging import Flagging
from evil_lib.training.batches import TrainingSet


class InferredDomains(Flagging):
    """Replaces the domains by two: the samples that a bias model gets right, and those that it gets wrong."""

    kind = "domains"
    makes_domains = 2
    static = True

    def use_flags(self, data: TrainingSet) -> None:
        wrong, total = (self.guesses != data.labels).cpu(), len(self.guesses)
        if total < 2:
            raise InputError("inferred-domains makes two domains, and needs at least 2 training images.")
        # Each domain must fill a batch, so the nearest samples cross over if one is too small.
        least = min(max(4, self.run.batch_size), total // 2)
        hardest_first = (self.chances.cpu() - wrong.float()).argsort(stable=True)
        domains = torch.zeros(total, dtype=torch.long)
        domains[hardest_first[: min(max(int(wrong.sum()), least), total - least)]] = 1
        data.regroup(domains)
