"""EVIL's mask update for any module, in any training loop. The code is in `methods/sparsity/`."""

import sys

from evil_lib.methods.sparsity.evil import swap, swap_share
from evil_lib.methods.sparsity.export import export
from evil_lib.methods.sparsity.first_mask import first_masks
from evil_lib.methods.sparsity.moments import settle_moments
from evil_lib.methods.sparsity.variant_pass import explore_variant
from evil_lib.networks.masked import Masked

__all__ = ["Masked", "explore_variant", "export", "first_masks", "settle_moments", "swap", "swap_share"]
# `moved.py` forwards names such as evil_lib.sparsity.evil. Importing this one would replace the function.
__path__: list[str] = []
sys.modules[f"{__name__}.export"] = sys.modules[export.__module__]
