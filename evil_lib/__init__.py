"""EVIL and SFP: out-of-distribution generalization by sparse training."""

import sys

import lazy_loader

from evil_lib.moved import Forwarder

# The names in __init__.pyi are imported when first used, so that `evil --help` need not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
sys.meta_path.append(Forwarder())
