"""`evil study`: train what a study lacks, and record each run as it ends."""

import shutil
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from data_prep.benchmark import Benchmark
from data_prep.support.errors import InputError
from data_prep.support.files import cache_folder
from data_prep.support.options import refuse_unknown
from evil_lib.reports.tables import spectra
from evil_lib.runs.provenance import LIBRARY, source_hash
from evil_lib.runs.run import Run, load_run
from evil_lib.runs.spec import RunSpec, resolve
from evil_lib.runs.store import Record, locked
from evil_lib.studies.catalogue import STUDIES
from evil_lib.studies.records import Records, distinct
from evil_lib.studies.settings import SETTINGS, benchmark_of, find_setting
from evil_lib.sweeps.loader import Loader
from evil_lib.sweeps.pool import run_on_pool, share_out

HESSIAN_IMAGES = 1000
BENCHMARKS = set(map(benchmark_of, SETTINGS))


def run_studies(
    names: Sequence[str], out: Path, workers: int | None, dry_run: bool, only: Sequence[str] = ()
) -> int:
    """Returns how many runs failed or lacked their data."""
    refuse_unknown(names, STUDIES, "study")
    refuse_unknown(only, BENCHMARKS, "benchmark")
    if not dry_run:
        with locked(out, wait=True):  # a folder that cannot be written shows now, and not after a run
            pass
    records, failed = Records(out), 0
    for name in names:
        # A stage may depend on the records of the one before, as a comparison does on its tuning.
        for number, stage in enumerate(STUDIES[name](records), start=1):
            planned = distinct(run for run in stage if not only or benchmark_of(run.dataset) in only)
            missing = records.lacks(planned)
            if planned:
                print(f"{name}, stage {number}: {len(missing)} of {len(planned)} runs to go", flush=True)
            if not dry_run and (failures := _complete(name, missing, records, workers)):
                failed += failures
                break
    return failed


def _complete(study: str, missing: Sequence[RunSpec], records: Records, workers: int | None) -> int:
    loader, specs, planned_as = Loader(), {}, defaultdict(list)
    for setting in dict.fromkeys(planned.dataset for planned in missing):
        try:
            for planned in (planned for planned in missing if planned.dataset == setting):
                spec = resolved(planned, loader)
                specs[spec.name] = spec
                planned_as[spec.name].append(planned)  # two settings may spell the same run
        except InputError as error:
            print(f"{setting} is left out: {error}", flush=True)
    folder, commit = cache_folder() / "studies" / source_hash()[:12], _commit()

    def announce(spec: RunSpec, failure: str | None) -> None:
        if failure:
            print(f"{spec.name} failed: {failure}", flush=True)
            return
        run, data = load_run(folder / spec.name), loader.load(spec.dataset, spec.data_options)
        for planned in planned_as[spec.name]:
            records.add(study, record_of(planned, run, data) | commit)
        print(f"{planned.dataset}: {run}", flush=True)

    run_on_pool(list(specs.values()), folder, None, share_out(workers), announce)
    return len(records.lacks(missing))


def resolved(planned: RunSpec, loader: Loader) -> RunSpec:
    dataset, data_options, usual = find_setting(planned.dataset)
    options = {"log_every": 10**6, **usual, **planned.options}  # the last step alone is evaluated
    options.pop("spectrum", None)  # measured after the run
    spec = resolve(loader.load(dataset, data_options), planned.method, options)
    return replace(spec, dataset=dataset, data_options=dict(data_options))


def record_of(planned: RunSpec, run: Run, data: Benchmark) -> Record:
    record = {"setting": planned.dataset, "options": planned.options, **run.result}
    record["data"] = {key: record["data"][key] for key in ("source", "recipe", "fingerprint")}
    for key in ("searched", "own_code", "events", *([] if run.config["probes"] else ["history"])):
        del record[key]
    if planned.options.get("spectrum"):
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
    rounded = table.assign(**table[["eigenvalue", "density"]].map(lambda value: float(f"{value:.4g}")))
    return {
        over: {"top": rows.dropna(subset="rank").eigenvalue.tolist()}
        | rows.dropna(subset="density")[["eigenvalue", "density"]].to_dict("list")
        for over, rows in rounded.groupby("over")
    }


def _commit() -> dict[str, Any]:
    """Of a checkout whose library is as committed."""
    if not (LIBRARY.parent / ".git").exists() or not shutil.which("git"):
        return {}
    git = partial(subprocess.run, cwd=LIBRARY.parent, capture_output=True, encoding="utf-8", errors="replace")
    if git(["git", "status", "--porcelain", "evil_lib", "data_prep"]).stdout:
        return {}
    return {"commit": git(["git", "rev-parse", "--short=12", "HEAD"]).stdout.strip()}
