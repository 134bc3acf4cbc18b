"""Reading a plan's YAML. Every value stays text, as on the command line, until its option converts it.

YAML's own guesses would make the domain `no` a boolean and `015` thirteen, and hide a repeated key.
"""

from io import BytesIO
from pathlib import Path
from typing import Any

import yaml

from data_prep.support.errors import InputError

UNSET = ("", "~", "null")
MOST_BYTES = 250_000


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
        if len(text) > MOST_BYTES:
            raise InputError(f"A plan may have at most {MOST_BYTES:,} bytes. Split it into several.")
        return _Reader().content(yaml.compose(BytesIO(text), yaml.BaseLoader))
    except OSError as error:
        raise InputError(f"Cannot read it: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"It is not valid YAML: {' '.join(str(error).split())}.") from error
    except RecursionError:
        raise InputError("An alias contains itself, or values are nested too deeply.") from None


class _Reader:
    size = 0  # of what has been read, with every alias written out

    def content(self, node: yaml.Node | None) -> Any:
        self.size += max(1, len(node.value)) if node else 0
        if self.size > MOST_BYTES:
            raise InputError(f"With its aliases written out, it has over {MOST_BYTES:,} bytes. Use fewer.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.value in UNSET and not node.style else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.content(item) for item in node.value]
        if node is None:
            return None
        mapping = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(name := self.content(key), str):
                raise InputError(f"The key on line {line} must be a name.")
            if name in mapping:
                raise InputError(f"{name} is given again on line {line}. Keep one, or list the values.")
            mapping[name] = self.content(value)
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise InputError(f"<< merges lines of `NAME: VALUE`, as in `<<: *usual`, but got {other!r}.")
            mapping = other | mapping
        return mapping
