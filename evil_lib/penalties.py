"""The invariance penalties as pure functions. The code is in `methods/objectives/`."""

from evil_lib.methods.objectives.penalties import coral, irm, mmd, rex

__all__ = ["coral", "irm", "mmd", "rex"]
