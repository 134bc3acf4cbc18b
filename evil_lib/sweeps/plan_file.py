"""Reading a plan's YAML. Every value stays text, as on the command line, until its option converts it.

YAML's own guesses would make the domain `no` a boolean and `015` thirteen, and hide a repeated key.
"""

from pathlib import Path
from typing import Any

import yaml

from data_prep.support.errors import InputError

UNSET = ("", "~", "null")


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _content(yaml.compose(file, yaml.BaseLoader))
    except OSError as error:
        raise InputError(f"Cannot read it: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"It is not valid YAML: {' '.join(str(error).split())}.") from error
    except RecursionError:
        raise InputError("An alias contains itself. Write its value out.") from None


def _content(node: yaml.Node | None) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return None if node.value in UNSET and not node.style else node.value
    if isinstance(node, yaml.SequenceNode):
        return [_content(item) for item in node.value]
    if node is None:
        return None
    mapping = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"The key on line {line} must be a name.")
        if key.value in mapping:
            raise InputError(f"{key.value} is given again on line {line}. Keep one, or list the values.")
        mapping[key.value] = _content(value)
    return mapping
