"""What a study keeps of a finished run."""

from pathlib import Path
from typing import Any

import torch

from data_prep.benchmark import Benchmark
from evil_lib.runs.run import Run
from evil_lib.runs.store import Record, write_record
from evil_lib.tables.tidy import spectra

SUMMARY = "summary.json"
# Images and Lanczos steps behind a Hessian's spectrum. A photograph costs far more than a digit.
HESSIAN_SIZES = {"digits": (1000, 40), "objects": (1000, 40), "photos": (96, 12)}


def summarise(run: Run, data: Benchmark, folder: Path, spectrum: bool) -> None:
    """In the worker that trained it, since a spectrum may take as long as the run."""
    write_record(
        folder / SUMMARY, summary(run, data) | ({"spectrum": _spectra(run, data)} if spectrum else {})
    )


def summary(run: Run, data: Benchmark) -> Record:
    record = dict(run.result)
    record["data"] = {key: record["data"][key] for key in ("source", "recipe", "fingerprint")}
    for key in ("searched", "own_code", "events", *([] if len(record["history"]) > 1 else ["history"])):
        del record[key]
    if "head_accuracy" in run.events:
        record |= run.events[["head_accuracy", "head_chance"]].mean().to_dict()
    if "scout_steps" in run.events:
        record["scout_steps"] = int(run.events.scout_steps.max())
    if len(run.flags) and data.has_shortcut:
        conflicting = data.train.attributes != data.train.labels
        found = int(conflicting[torch.tensor(run.flags.row.to_numpy())].sum())
        record |= {"precision": found / len(run.flags), "recall": found / max(1, int(conflicting.sum()))}
    return record


def _spectra(run: Run, data: Benchmark) -> dict[str, Any]:
    images, iterations = HESSIAN_SIZES[data.kind]
    table = spectra([run], data.train.sample(images // len(data.train.domains.unique())), iterations)
    rounded = table.assign(**table[["eigenvalue", "density"]].map(lambda value: float(f"{value:.4g}")))
    return {
        over: {"top": rows.dropna(subset="rank").eigenvalue.tolist()}
        | rows.dropna(subset="density")[["eigenvalue", "density"]].to_dict("list")
        for over, rows in rounded.groupby("over")
    }
