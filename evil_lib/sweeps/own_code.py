"""The user's file of methods and networks, which a plan or `evil train --code` names."""

import sys
import traceback
from pathlib import Path
from types import ModuleType

from data_prep.support.errors import InputError, file_errors

MODULE = "evil_plan_code"  # not the file's name, which could hide an installed module


def import_own_code(file: str | None) -> None:
    """Run the file, so that it registers what it defines. Like a script, it can import its neighbours."""
    if file is None:
        return
    path = Path(file)
    with file_errors(f"read the code {path}"):
        source = path.read_bytes()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[MODULE] = ModuleType(MODULE)
    module.__file__ = file
    try:
        exec(compile(source, file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        place = f"{path}, line {lines[-1]}," if lines else path
        raise InputError(f"Importing {place} raised {type(error).__name__}: {error}") from error
