"""Mixup between domains (Yan et al., 2020; Xu et al., 2020), which EVIL's Table 1 calls I-Mixup."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch.nn.functional import cross_entropy

from data_prep.support.options import Positive, option
from evil_lib.devices import send
from evil_lib.networks.network import Network
from evil_lib.randomness import draw_beta
from evil_lib.training.parts import Batch, ForwardOutput, Objective


class Mixup(Objective):
    """Trains on blends of images from two domains, with their losses blended alike."""

    mixup_alpha: Positive = option(0.2, "Blends are drawn from Beta(α, α)", search=(0.1, 10))
    defaults_on: ClassVar = {"digits": {"mixup_alpha": 0.05}}
    least_domains = 2

    def forward(self, network: Network, batch: Batch) -> ForwardOutput:
        size, cycle = len(batch.labels) // self.domain_count, torch.randperm(self.domain_count)
        partner_domains = cycle.roll(-1)[cycle.argsort()]
        partners = send((partner_domains[:, None] * size + torch.arange(size)).flatten(), batch.labels)
        shares = send(draw_beta(self.mixup_alpha, self.domain_count).repeat_interleave(size), batch.images)
        blends = batch.images[partners].lerp(batch.images, shares.view(-1, *[1] * (batch.images.ndim - 1)))
        forward = super().forward(network, batch._replace(images=blends))
        partner_losses = cross_entropy(forward.logits, batch.labels[partners], reduction="none")
        return replace(forward, losses=partner_losses.lerp(forward.losses, shares))
