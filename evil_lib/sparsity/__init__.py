"""Masks as mathematics. These work on any module, in any training loop; see docs/analyses.md."""

from evil_lib.networks.masked import Masked
from evil_lib.sparsity.channels import export
from evil_lib.sparsity.masks import explore_variant, first_masks, fit_head, settle_moments, swap, swap_share

__all__ = [
    "Masked",
    "explore_variant",
    "export",
    "first_masks",
    "fit_head",
    "settle_moments",
    "swap",
    "swap_share",
]
