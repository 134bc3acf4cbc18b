"""Timing a piece of work, and reporting the ratios of such times."""

import json
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

import evil_lib
from evil_lib.devices import usable_gpus

GPU = bool(usable_gpus())
HARDWARE = torch.cuda.get_device_name() if GPU else f"{platform.machine()}, {torch.get_num_threads()} threads"


def seconds(work: Callable[[], object], times: int = 1) -> float:
    wait = torch.cuda.synchronize if GPU else lambda: None
    wait()
    started = time.perf_counter()
    for _ in range(times):
        work()
    wait()
    return (time.perf_counter() - started) / times


class Row(NamedTuple):
    label: str
    ratios: Sequence[float]  # one a turn
    note: str = ""

    def __str__(self) -> str:
        span = f"{min(self.ratios):.2f} to {max(self.ratios):.2f}"
        return f"| {self.label} | {statistics.median(self.ratios):.2f} | {span} | {self.note} |"


def write_record(folder: Path, rows: Sequence[Row], settings: Mapping[str, Any]) -> Path:
    """A file for each kind of hardware."""
    record: dict[str, Any] = {
        "format": 1,
        "hardware": HARDWARE,
        "torch": torch.__version__,
        "version": evil_lib.__version__,
    }
    record |= {**settings, "rows": [row._asdict() for row in rows]}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{re.sub('[^a-z0-9]+', '-', HARDWARE.lower())}.json"
    path.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    return path
