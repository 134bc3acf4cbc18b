"""Progress: a bar in Jupyter and in a terminal, and a few plain lines in a log."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal

from tqdm import tqdm

from data_prep.support.options import convert

LOG_LINES = 5


def progress_mode() -> str:
    """Returns "bar", "log" or "off": what `EVIL_PROGRESS` says, or else what suits the output."""
    if setting := os.environ.get("EVIL_PROGRESS"):
        return convert("EVIL_PROGRESS", setting, Literal["bar", "log", "off"])
    return "bar" if "ipykernel" in sys.modules or sys.stderr.isatty() else "log"


def track(
    label: str, start: int, stop: int, unit: str = "step", quiet: bool = False, news: Callable[[], str] = str
) -> Iterator[int]:
    """`range(start, stop)`, reporting as it goes. `news` gives a few words to show after the count."""
    mode = "off" if quiet else progress_mode()
    place: dict[str, Any] = {"file": _CellOutput(), "position": 0} if mode == "bar" and _in_jupyter() else {}
    with tqdm(
        desc=label, initial=start, total=stop, unit=unit, leave=False, disable=mode != "bar", **place
    ) as bar:
        for step in range(start, stop):
            yield step
            bar.set_postfix_str(latest := news(), refresh=False)
            bar.update()
            if mode == "log" and (step + 1) * LOG_LINES // stop > step * LOG_LINES // stop:
                count = f"{label}: {unit} {step + 1} of {stop}"
                print(f"{count}, {latest}" if latest else count, file=sys.stderr, flush=True)


def _in_jupyter() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class _CellOutput:
    """A line under a cell, which each write replaces. A widget would stay in the saved notebook, broken."""

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import display

        self.handle = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        self.handle.update({"text/plain": text.strip()} if text.strip() else {}, raw=True)
