"""Progress: a bar in Jupyter and in a terminal, and a few plain lines in a log."""

import os
import sys
from collections.abc import Iterator
from typing import Literal

from tqdm.auto import tqdm

from data_prep.support.options import convert

LOG_LINES = 5


def progress_mode() -> str:
    """`EVIL_PROGRESS`, or else what suits the output."""
    if setting := os.environ.get("EVIL_PROGRESS"):
        return convert("EVIL_PROGRESS", setting, Literal["bar", "log", "off"])
    return "bar" if "ipykernel" in sys.modules or sys.stderr.isatty() else "log"


def track(label: str, start: int, stop: int, unit: str = "step", quiet: bool = False) -> Iterator[int]:
    """`range(start, stop)`, reporting as it goes."""
    mode = "off" if quiet else progress_mode()
    with tqdm(desc=label, initial=start, total=stop, unit=unit, leave=False, disable=mode != "bar") as bar:
        for step in range(start, stop):
            yield step
            bar.update()
            if mode == "log" and (step + 1) * LOG_LINES // stop > step * LOG_LINES // stop:
                print(f"{label}: {unit} {step + 1} of {stop}", file=sys.stderr, flush=True)
