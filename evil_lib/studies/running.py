"""`evil study`: train what a study lacks, and record each run as it ends."""

import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from data_prep.benchmark import Benchmark
from data_prep.support.errors import InputError, unknown
from data_prep.support.files import cache_folder
from evil_lib.reports.tables import spectra
from evil_lib.runs.provenance import LIBRARY, source_hash
from evil_lib.runs.run import Run, load_run
from evil_lib.runs.spec import RunSpec, resolve
from evil_lib.runs.store import locked
from evil_lib.studies.catalogue import STUDIES
from evil_lib.studies.records import Cell, Record, Records
from evil_lib.studies.settings import SETTINGS, benchmark_of, find_setting
from evil_lib.sweeps.pool import run_on_pool, share_out
from evil_lib.sweeps.tasks import Loader

HESSIAN_IMAGES = 1000
BENCHMARKS = set(map(benchmark_of, SETTINGS))


def run_studies(
    names: Sequence[str], out: Path, workers: int | None, dry_run: bool, only: Sequence[str] = ()
) -> int:
    """Returns how many runs failed or lacked their data."""
    for name in (name for name in names if name not in STUDIES):
        raise unknown("study", name, STUDIES)
    for name in (name for name in only if name not in BENCHMARKS):
        raise unknown("benchmark", name, BENCHMARKS)
    if not dry_run:
        with locked(out, wait=True):  # a folder that cannot be written shows now, and not after a run
            pass
    records, failed = Records(out), 0
    for name in names:
        # A stage may depend on the records of the one before, as a comparison does on its tuning.
        for number, stage in enumerate(STUDIES[name](records), start=1):
            planned = {cell.key(): cell for cell in stage if not only or benchmark_of(cell.setting) in only}
            missing = [cell for cell in planned.values() if not records.get(cell)]
            if planned:
                print(f"{name}, stage {number}: {len(missing)} of {len(planned)} runs to go", flush=True)
            if not dry_run and (failures := _complete(name, missing, records, workers)):
                failed += failures
                break
    return failed


def _complete(study: str, missing: Sequence[Cell], records: Records, workers: int | None) -> int:
    loader, tasks, cells_of = Loader(), [], {}  # type: ignore[var-annotated]
    for name in dict.fromkeys(cell.setting for cell in missing):
        try:
            for cell in (cell for cell in missing if cell.setting == name):
                tasks.append(task := task_of(cell, loader))
                cells_of.setdefault(task.name, []).append(cell)
        except InputError as error:
            print(f"{name} is left out: {error}", flush=True)
    folder, commit = cache_folder() / "studies" / source_hash()[:12], _commit()

    def announce(task: RunSpec, failure: str | None) -> None:
        if failure:
            print(f"{task.name} failed: {failure}", flush=True)
            return
        run, data = load_run(folder / task.name), loader.load(task.dataset, task.data_options)
        for cell in cells_of[task.name]:
            records.add(study, record_of(cell, run, data) | commit)
        print(f"{cell.setting}: {run}", flush=True)

    run_on_pool(
        list({task.name: task for task in tasks}.values()), folder, None, share_out(workers), announce
    )
    return sum(not records.get(cell) for cell in missing)


def task_of(cell: Cell, loader: Loader) -> RunSpec:
    dataset, data_options, usual = find_setting(cell.setting)
    options = {"log_every": 10**6, **usual, **cell.options}  # the last step alone is evaluated
    options.pop("spectrum", None)  # measured after the run
    spec = resolve(loader.load(dataset, data_options), cell.method, options)
    return replace(spec, dataset=dataset, data_options=dict(data_options))


def record_of(cell: Cell, run: Run, data: Benchmark) -> Record:
    record = {"setting": cell.setting, "options": cell.options, **run.result}
    record["data"] = {key: record["data"][key] for key in ("source", "recipe", "fingerprint")}
    for key in ("searched", "own_code", "events", *([] if run.config["probes"] else ["history"])):
        del record[key]
    if cell.options.get("spectrum"):
        record["spectrum"] = _spectra(run, data)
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
    table = spectra([run], data.train.sample(HESSIAN_IMAGES // len(data.train.domains.unique())))
    table = table.set_index("over")[["rank", "eigenvalue", "density"]].map(
        lambda value: float(f"{value:.4g}")
    )
    return {
        over: {"top": rows.dropna(subset="rank").eigenvalue.tolist()}
        | rows.dropna(subset="density")[["eigenvalue", "density"]].to_dict("list")
        for over, rows in table.groupby("over")
    }


def _commit() -> dict[str, Any]:
    """Of a checkout whose library is as committed."""
    if not (LIBRARY.parent / ".git").exists():
        return {}

    def git(*words: str) -> str:
        return subprocess.run(
            ["git", *words], cwd=LIBRARY.parent, capture_output=True, text=True
        ).stdout.strip()

    try:
        edited = git("status", "--porcelain", "evil_lib", "data_prep")
        return {} if edited else {"commit": git("rev-parse", "--short=12", "HEAD")}
    except OSError:  # no git
        return {}
