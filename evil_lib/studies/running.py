"""`evil study`: train what a study lacks, and record each run as it ends."""

import math
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from data_prep.support.errors import InputError
from data_prep.support.files import cache_folder
from data_prep.support.options import refuse_unknown
from evil_lib.devices import usable_gpus
from evil_lib.methods import parse_method
from evil_lib.runs.migration import formerly
from evil_lib.runs.spec import RunSpec, resolve
from evil_lib.runs.store import locked, read_record
from evil_lib.studies.catalogue import STUDIES
from evil_lib.studies.measuring import SUMMARY, summarise
from evil_lib.studies.records import Records, distinct
from evil_lib.studies.settings import benchmark_of, find_setting
from evil_lib.sweeps.pool import GRACE_SECONDS, run_on_pool, share_out
from evil_lib.sweeps.running import Loader
from evil_lib.version import LIBRARY, source_hash


def run_studies(
    names: Sequence[str],
    out: Path,
    workers: int | None,
    dry_run: bool,
    only: Sequence[str] = (),
    minutes: float = math.inf,
) -> int:
    """Returns how many runs failed or lacked their data. Those that there was no time for do not count."""
    deadline = time.monotonic() + 60 * minutes
    refuse_unknown(names, STUDIES, "study")
    records, failed = Records(out), 0
    if only:
        runs = (run for name in names for stage in STUDIES[name](records) for run in stage)
        refuse_unknown(only, {benchmark_of(run.dataset) for run in runs}, "benchmark")
    if not dry_run:
        with locked(out, wait=True):  # a folder that cannot be written shows now, and not after a run
            pass
    for name in names:
        # A stage may depend on the records of the one before, as a comparison does on its tuning.
        for number, stage in enumerate(STUDIES[name](records), start=1):
            planned = distinct(run for run in stage if not only or benchmark_of(run.dataset) in only)
            missing = records.lacks(planned)
            if planned:
                print(f"{name}, stage {number}: {len(missing)} of {len(planned)} runs to go", flush=True)
            if dry_run:
                continue
            failed += (failures := _complete(name, missing, records, workers, deadline))
            if len(left := records.lacks(missing)) > failures:
                print(f"Time is up, with {len(left)} of them left. The same command goes on.", flush=True)
                return failed
            if failures:
                break
    return failed


def _complete(
    study: str, missing: Sequence[RunSpec], records: Records, workers: int | None, deadline: float
) -> int:
    loader, planned_as = Loader(), defaultdict(list)
    specs: dict[int, RunSpec] = {}  # by their place in the queue
    failed: list[RunSpec] = []
    for setting in dict.fromkeys(planned.dataset for planned in missing):
        if time.monotonic() + GRACE_SECONDS > deadline:
            return len(failed)
        here = {place: planned for place, planned in enumerate(missing) if planned.dataset == setting}
        try:
            specs |= {place: resolved(planned, loader) for place, planned in here.items()}
        except InputError as error:
            print(f"{setting} is left out: {error}", flush=True)
            failed += here.values()
    for place, spec in specs.items():
        planned_as[spec.name].append(missing[place])  # two settings may spell the same run
    queue = {spec.name: spec for _, spec in sorted(specs.items())}
    folder, commit = cache_folder() / "studies" / source_hash()[:12], _commit()

    def announce(spec: RunSpec, failure: str | None) -> None:
        if failure:
            print(f"{spec.name} failed: {failure}", flush=True)
            failed.extend(planned_as[spec.name])
            return
        found = read_record(folder / spec.name / SUMMARY, ())
        for planned in planned_as[spec.name]:
            records.add(study, {"setting": planned.dataset, "options": planned.options} | found | commit)
        scores = f"validation {found['validation_accuracy']:.1%}, test {found['test_accuracy']:.1%}"
        print(f"{planned.dataset}: {spec.method}, seed {spec.options['seed']}: {scores}", flush=True)

    then = {
        name: partial(summarise, spectrum=any(run.options.get("spectrum") for run in runs))
        for name, runs in planned_as.items()
    }
    run_on_pool(list(queue.values()), folder, None, share_out(workers), announce, then, deadline)
    return len(failed)


def resolved(planned: RunSpec, loader: Loader) -> RunSpec:
    setting = find_setting(planned.dataset)
    # On a GPU, writing a checkpoint takes as long as some hundred steps.
    faster = {"checkpoint_every": 2500, **setting.on_gpu} if usable_gpus() else {}
    own = setting.for_evil if parse_method(planned.method)[0] == "evil" else {}
    options = {"log_every": 10**6, **faster, **setting.options, **own, **planned.options}
    options.pop("spectrum", None)  # measured after the run
    # A record's key names only the options that were set, so the others stay as they were for the first.
    spec = formerly(resolve(loader.load(setting.dataset, setting.data), planned.method, options))
    return replace(spec, dataset=setting.dataset, data_options=dict(setting.data))


def _commit() -> dict[str, Any]:
    """Of a checkout whose library is as committed."""
    if not (LIBRARY.parent / ".git").exists() or not shutil.which("git"):
        return {}
    git = partial(subprocess.run, cwd=LIBRARY.parent, capture_output=True, encoding="utf-8", errors="replace")
    if git(["git", "status", "--porcelain", "evil_lib", "data_prep"]).stdout:
        return {}
    return {"commit": git(["git", "rev-parse", "--short=12", "HEAD"]).stdout.strip()}
