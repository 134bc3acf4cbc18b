"""Methods by name. `evil+irm+sam` is three parts; order and letter case do not matter."""

import pkgutil
import re
from dataclasses import fields
from typing import Any

from data_prep.support.errors import InputError, unknown
from evil_lib.training.parts import Part

BUILT_IN = {
    "erm": "objectives.erm:ERM",
    "irm": "objectives.irm:IRM",
    "rex": "objectives.rex:REx",
    "dro": "objectives.dro:DRO",
    "coral": "objectives.coral:CORAL",
    "mmd": "objectives.mmd:MMD",
    "mixup": "objectives.mixup:Mixup",
    "mldg": "objectives.mldg:MLDG",
    "dann": "objectives.dann:DANN",
    "cdann": "objectives.dann:CDANN",
    "mtl": "objectives.mtl:MTL",
    "sagnet": "objectives.sagnet:SagNet",
    "arm": "objectives.arm:ARM",
    "rsc": "objectives.rsc:RSC",
    "mixstyle": "objectives.mixstyle:MixStyle",
    "miro": "objectives.miro:MIRO",
    "sam": "sam:SAM",
    "swad": "swad:SWAD",
    "evil": "sparsity.evil:EVIL",
    "evil-released": "sparsity.evil_released:ReleasedEVIL",
    "magnitude-mask": "sparsity.first_mask:MagnitudeMask",
    "random-mask": "sparsity.first_mask:RandomMask",
    "evil-random-recall": "sparsity.evil_controls:RandomRecall",
    "evil-largest-recall": "sparsity.evil_controls:LargestRecall",
    "evil-class-labels": "sparsity.evil_controls:ClassLabels",
    "evil-shuffled-domains": "sparsity.evil_controls:ShuffledDomains",
    "sfp": "sparsity.sfp:SFP",
    "sfp-svd": "sparsity.sfp_svd:TruncatedSFP",
    "gated": "sparsity.sfp_controls:Gated",
    "sfp-no-penalty": "sparsity.sfp_controls:NoPenalty",
    "sfp-all-samples": "sparsity.sfp_controls:AllSamples",
    "sfp-released": "sparsity.sfp_released:ReleasedSFP",
    "sfp-released-all-samples": "sparsity.sfp_released:ReleasedAllSamples",
    "rigl": "sparsity.rigl:RigL",
    "mrm": "sparsity.mrm:MRM",
    "sparseirm": "sparsity.sparse_irm:SparseIRM",
    "rebalance": "sampling.rebalance:Rebalance",
    "jtt": "sampling.jtt:JTT",
    "lff": "sampling.lff:LfF",
    "inferred-domains": "sampling.inferred_domains:InferredDomains",
    "group-balance": "sampling.group_balance:GroupBalance",
    "dfr": "dfr:DFR",
}
PARTS: dict[str, type[Part]] = {
    name: pkgutil.resolve_name(f"evil_lib.methods.{place}") for name, place in BUILT_IN.items()
}
ALIASES = {
    **dict.fromkeys(("vrex", "v-rex"), "rex"),
    **dict.fromkeys(("groupdro", "group-dro"), "dro"),
    "i-mixup": "mixup",
    "sparse-irm": "sparseirm",
    **{f"mod{objective}": f"mrm+{objective}" for objective in ("irm", "rex", "dro")},
}
KINDS = ("sparsifier", "objective", "domains", "sampler", "step rule", "averaging", "refit")


def parse_method(method: str) -> tuple[str, ...]:
    """The names of a method's parts, in a fixed order and with the objective filled in."""
    if not isinstance(method, str):
        raise InputError(f"A method is a name such as 'evil+rex', but got {method!r}.")
    chosen: dict[str, str] = {}
    for term in method.lower().replace("_", "-").split("+"):
        for name in split_hyphens(term.strip()):
            kind = PARTS[name].kind
            if kind in chosen:
                raise InputError(f"A method has one {kind}, but {method!r} has {chosen[kind]} and {name}.")
            chosen[kind] = name
    chosen.setdefault("objective", _usual_objective(chosen.get("sparsifier")))
    for name in chosen.values():
        for other in PARTS[name].clashes.keys() & chosen.values():
            raise InputError(f"{name} cannot join {other}: {PARTS[name].clashes[other]}.")
    return tuple(chosen[kind] for kind in KINDS if kind in chosen)


def split_hyphens(term: str) -> list[str]:
    """The papers write EVIL-SAM, and some of our names hold hyphens too: the longest name wins."""
    known = "|".join(map(re.escape, sorted([*PARTS, *ALIASES], key=len, reverse=True)))
    if not re.fullmatch(f"(?:{known})(?:-(?:{known}))*", term):
        raise unknown("method", term, PARTS)
    found = re.findall(f"(?:^|-)({known})(?=-|$)", term)
    return [name for each in found for name in ALIASES.get(each, each).split("+")]


def _usual_objective(part: str | None) -> str:
    return getattr(PARTS.get(part or ""), "usual_objective", "erm")


def method_name(method: str) -> str:
    """The one spelling under which a method is stored and shown."""
    names = parse_method(method)
    return "+".join(name for name in names if name != _usual_objective(names[0])) or "erm"


def catalogue() -> list[dict[str, Any]]:
    """Every part, as `evil methods --json` prints it."""
    return [
        {
            "name": name,
            "kind": part.kind,
            "summary": part.__doc__,
            "options": {
                entry.name: {"default": entry.default, **entry.metadata}
                for entry in fields(part.options_class)
            },
            "defaults_on": part.defaults_on,
        }
        for name, part in PARTS.items()
    ]
