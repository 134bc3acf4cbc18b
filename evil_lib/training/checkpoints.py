"""A run's whole state as named tensors. Random streams need none: they follow from the step."""

from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor

from evil_lib.training.loop import Loop


def capture(loop: Loop) -> dict[str, Tensor]:
    trainer, selector = loop.trainer, loop.selector
    sections = {
        "network": trainer.network.state_dict(),
        **{f"part{index}": part.state_dict() for index, part in enumerate(trainer.parts)},
        **{
            f"optimizer{number}.{index}": state
            for number, optimizer in enumerate(trainer.optimizers.all)
            for index, state in optimizer.state_dict()["state"].items()
        },
        "selector": selector.state_dict(),
        "trainer": {"losses": trainer.losses[: trainer.step]},
    }
    return {
        f"{section}:{name}": value for section, state in sections.items() for name, value in state.items()
    }


def restore(loop: Loop, tensors: Mapping[str, Tensor]) -> None:
    trainer, selector = loop.trainer, loop.selector
    sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        section, name = key.split(":", 1)
        sections[section][name] = value
    trainer.network.load_state_dict(sections["network"])
    selector.load_state_dict(sections["selector"])
    for index, part in enumerate(trainer.parts):
        part.load_state_dict(sections[f"part{index}"])
    for number, optimizer in enumerate(trainer.optimizers.all):
        prefix = f"optimizer{number}."
        moments = {
            int(name.removeprefix(prefix)): sections[name] for name in sections if name.startswith(prefix)
        }
        optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
    losses = sections["trainer"]["losses"]
    trainer.step = len(losses)
    trainer.losses[: trainer.step] = losses
