"""The studies' records, and the one routine that reads them to tune, to compare and to confirm.

A folder has one file a study, with one JSON object a run. A run is known by the name of its setting, its
method, and the options that its study set. So a run that two studies need is made once.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import user_path, write_atomically
from evil_lib.runs.config import option_names
from evil_lib.runs.store import FORMAT, Record, as_json, locked
from evil_lib.studies.design import BEST_METHOD, Arm, Comparison, RateTimes, Search, Stage, Win
from evil_lib.studies.settings import Setting
from evil_lib.tables.comparison import Effect, differences
from evil_lib.tables.tidy import measures
from evil_lib.version import LIBRARY, source_hash

SHIPPED = json.loads(Path(__file__).with_name("shipped.json").read_bytes())
Measure = Callable[[Record], float]


class PlannedRun(NamedTuple):
    """One run of an arm. `options` has the seed, and whatever differs from the setting's options."""

    setting: Setting
    method: str
    options: dict[str, Any]

    @property
    def key(self) -> str:
        return _key(self.setting.name, self.method, self.options)


def in_percent(column: str) -> Measure:
    """Returns the measure that is this column of a record, in percent."""
    return lambda record: 100 * record[column]


class Records:
    """All records in a folder, by default the shipped ones. Each also has the columns of `tables.scores`."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or carried("results")
        self._stored: dict[str, dict[str, Record]] = defaultdict(dict)  # by key, and by version of the code
        self._winners: dict[Search, Arm] = {}
        for path in sorted(self.folder.glob("*.jsonl")):
            self._read(path)

    def planned(self, arm: Arm) -> list[PlannedRun]:
        """Returns the arm's runs, with the options that tuning has chosen so far."""
        method, options = self.method(arm), self.options(arm)
        return [
            PlannedRun(fold, method, {**options, **arm.on_fold.get(fold.name, {}), "seed": seed})
            for seed in arm.seeds
            for fold in arm.setting.folds(seed)
        ]

    def of(self, arm: Arm) -> list[Record]:
        """Returns the records of the arm's finished runs."""
        return [record for _, record in self._find(arm) if record]

    def lacks(self, *arms: Arm) -> list[PlannedRun]:
        """Returns the runs of these arms that have no record."""
        return _distinct(run for arm in arms for run, record in self._find(arm) if not record)

    def _find(self, arm: Arm) -> list[tuple[PlannedRun, Record | None]]:
        """An arm's runs get averaged, so only one version of the code counts: today's, or the commonest."""
        stored = [(run, self._stored.get(run.key, {})) for run in self.planned(arm)]
        versions = Counter(version for _, by_version in stored for version in by_version)
        chosen = max(versions, key=lambda each: (each == source_hash(), versions[each]), default="")
        return [(run, by_version.get(chosen)) for run, by_version in stored]

    # Tuning

    def scores(self, search: Search) -> list[float | None]:
        """Returns each candidate's mean measure, or None if one of its runs is missing."""
        return [
            None if self.lacks(arm) else fmean(record[search.measure] for record in self.of(arm))
            for arm in search.arms
        ]

    def best(self, search: Search) -> Arm:
        """Returns the best finished candidate, or the first if none has finished."""
        if search not in self._winners:
            scores = [score or 0.0 for score in self.scores(search)]
            self._winners[search] = search.arms[scores.index(max(scores))]
        return self._winners[search]

    def method(self, arm: Arm) -> str:
        """Returns the arm's method, which a search may have chosen."""
        if arm.method == BEST_METHOD and isinstance(arm.choices[0], Search):
            return self.best(arm.choices[0]).method
        return arm.method

    def options(self, arm: Arm) -> dict[str, Any]:
        """Returns the options that the arm's choices come to."""
        options: dict[str, Any] = {}
        for choice in arm.choices:
            if isinstance(choice, Search):
                best, own = self.options(self.best(choice)), option_names(self.method(arm))
                options |= {name: value for name, value in best.items() if name in own}
            elif isinstance(choice, RateTimes):
                options["lr"] = round(options["lr"] * choice.factor, 6)
            else:
                options |= choice
        return {name: value for name, value in options.items() if value is not None}

    # Comparing

    def finished(self, *arms: Arm) -> list[Arm]:
        """Returns the arms without the seeds for which any of them lacks a run."""
        unfinished = {run.options["seed"] for run in self.lacks(*arms)}
        return [arm.over([seed for seed in arm.seeds if seed not in unfinished]) for arm in arms]

    def values(self, arm: Arm, measure: Measure) -> dict[Any, float]:
        """Returns the measure of each run, by what pairs it with another: its seed and its test domain."""
        return {
            (record["config"]["seed"], record["config"].get("test_domain")): measure(record)
            for record in self.of(arm)
        }

    def gain(self, arm: Arm, rival: Arm, column: str = "test_accuracy") -> Effect | None:
        """Returns the paired gain in points, or None without two pairs of runs."""
        paired = differences(self.values(arm, in_percent(column)), self.values(rival, in_percent(column)))
        return Effect.of(paired.values()) if len(paired) > 1 else None

    # Confirming

    def confirms(self, win: Win) -> bool:
        """Returns whether all the runs behind that win have been made, and bear it out."""
        if self.lacks(win.arm, win.rival):
            return False
        ours, theirs = (self.values(arm, in_percent("test_accuracy")) for arm in (win.arm, win.rival))
        gains = differences(ours, theirs).values()
        return Effect.of(gains).low > 0 if win.least is None else min(gains) >= win.least

    def plan(self, stage: Stage) -> list[PlannedRun]:
        """Returns the runs that a stage asks for, given the results of the stages before it."""
        runs: list[PlannedRun] = []
        for arms in self._due(stage):  # which take turns, seed by seed
            together = (run for arm in arms for run in self.planned(arm))
            runs += sorted(together, key=lambda run: (run.options["seed"], run.setting.name))
        return _distinct(runs)

    def to_go(self, stage: Stage) -> list[PlannedRun]:
        """Returns those runs of `plan` that have no record."""
        lacking = {run.key for arms in self._due(stage) for run in self.lacks(*arms)}
        return [run for run in self.plan(stage) if run.key in lacking]

    def _due(self, stage: Stage) -> Iterator[Sequence[Arm]]:
        for each in stage:
            if not isinstance(each, Comparison) or all(map(self.confirms, each.only_if)):
                yield each.arms

    # The files

    def add(self, study: str, run: PlannedRun, result: Record) -> None:
        """Stores the record of a run in that study's file."""
        record = as_json({"setting": run.setting.name, "options": run.options} | result)
        path, line = self.folder / f"{study}.jsonl", json.dumps(record, separators=(",", ":")) + "\n"
        with locked(self.folder, wait=True):
            write_atomically(path, (path.read_bytes() if path.exists() else b"") + line.encode())
        self._keep(record)

    def _read(self, path: Path) -> None:
        with file_errors(f"read {path}"):
            lines = path.read_bytes().splitlines()
        for number, line in enumerate(lines, start=1):
            try:
                record = json.loads(line)
                if (found := int(record["format"])) <= FORMAT:
                    self._keep(record)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise InputError(
                    f"Line {number} of {path} is no study's record. Remove or mend it."
                ) from error
            if found > FORMAT:
                raise InputError(
                    f"{path} has format {found}, and this version reads up to {FORMAT}. Upgrade."
                )

    def _keep(self, record: Record) -> None:
        source, fingerprint = record["provenance"]["source"], record["data"].get("fingerprint", "")
        record = SHIPPED["data"].get(fingerprint[:12], {}) | record
        key = _key(record["setting"], record["config"]["method"], record["options"])
        version = "shipped" if source[:12] in SHIPPED["sources"] else source
        self._stored[key][version] = measures(record) | record
        self._winners.clear()


def open_records(folder: str | None) -> Records:
    """Returns the shipped records, or those in a folder that a user named."""
    path = None if folder is None else user_path(folder)
    if path and not any(path.glob("*.jsonl")):
        raise InputError(f"{path} holds no records. `evil study NAME --out DIR` makes them.")
    return Records(path)


def carried(name: str) -> Path:
    """Returns the folder of that name, which a wheel has inside the library and a checkout beside it."""
    return LIBRARY / name if (LIBRARY / name).is_dir() else LIBRARY.parent / name


def _key(setting: str, method: str, options: dict[str, Any]) -> str:
    return json.dumps([setting, method, options], sort_keys=True)


def _distinct(runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    return list({run.key: run for run in runs}.values())
