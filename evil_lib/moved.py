"""The dotted names of release 0.1, which still lead to their code. Lessons and stored runs hold them."""

from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

MOVED = {
    "evil_lib.parts": "evil_lib.training.parts",
    "evil_lib.penalties": "evil_lib.methods.objectives.penalties",
    "evil_lib.sampling.scout": "evil_lib.methods.sampling.bias_model",
    **{f"evil_lib.{name}": f"evil_lib.methods.{name}" for name in ("objectives", "sparsity", "sampling")},
    **{f"evil_lib.training.{name}": f"evil_lib.methods.{name}" for name in ("sam", "swad")},
    **{f"data_prep.{name}": f"data_prep.support.{name}" for name in ("errors", "options")},
}
RENAMED = {"Pass": "ForwardOutput", "small_scout": "small_bias_model"}


def _translated(module: str, table: dict[str, str]) -> str:
    start = next((start for start in table if f"{module}.".startswith(f"{start}.")), None)
    return table[start] + module.removeprefix(start) if start else module


def released_name(module: str) -> str:
    """
    >>> released_name("evil_lib.methods.sparsity.evil")
    'evil_lib.sparsity.evil'
    """
    return _translated(module, {now: before for before, now in MOVED.items()})


class Forwarder:
    """An import hook. It is asked last, and answers an old name with a module that looks in the new one."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        now = _translated(name, MOVED)
        return ModuleSpec(name, self, is_package=True) if now != name and find_spec(now) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        now = import_module(_translated(module.__name__, MOVED))
        vars(module)["__getattr__"] = lambda name: getattr(now, RENAMED.get(name) or name)
