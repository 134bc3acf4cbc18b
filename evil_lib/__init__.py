"""EVIL and SFP: out-of-distribution generalization by sparse training."""

import lazy_loader

from evil_lib.version import __version__ as __version__

# The names in __init__.pyi are imported when first used, so that `evil --help` need not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
