"""Compact records of runs: one JSON object a line, in one file a study.

A study plans a run as a `RunSpec` whose dataset is the name of a setting, and whose options are the seed and
whatever differs from the setting's. Those three are the key to its record.

Runs that a table would average must come from one version of the code. If they do not, the runs of the other
versions stay in their files but count as lacking, so that `evil study` trains them again.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from data_prep.support.errors import InputError, file_errors
from data_prep.support.files import user_path, write_atomically
from evil_lib.runs.spec import RunSpec
from evil_lib.runs.store import FORMAT, Record, as_json, locked
from evil_lib.studies.settings import benchmark_of, folds_of
from evil_lib.tables.comparison import Effect, differences
from evil_lib.version import LIBRARY, source_hash

SHIPPED = json.loads(Path(__file__).with_name("shipped.json").read_bytes())
FIRST_TUNING_SEED = 100  # such runs are never averaged with those of lower seeds


def over_seeds(setting: str, method: str, seeds: Iterable[int], **options: Any) -> list[RunSpec]:
    return [RunSpec(setting, method, options | {"seed": seed}) for seed in seeds]


def over_folds(benchmark: str, method: str, seeds: Iterable[int], **options: Any) -> list[RunSpec]:
    return [RunSpec(fold, method, options | {"seed": seed}) for seed in seeds for fold in folds_of(benchmark)]


def distinct(runs: Iterable[RunSpec]) -> list[RunSpec]:
    return list({_key(run.dataset, run.method, run.options): run for run in runs}.values())


def carried(name: str) -> Path:
    """A wheel carries that folder inside the library; a checkout has it beside it."""
    return LIBRARY / name if (LIBRARY / name).is_dir() else LIBRARY.parent / name


class Records:
    """All records in a folder. Studies share them, so a run that two of them need is made once."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or carried("results")
        self.printed: list[tuple[Record, str]] = []  # what `percent` has averaged, for a table's note
        self._all = [record for path in sorted(self.folder.glob("*.jsonl")) for record in _read(path)]
        self._by_key = _of_one_version(self._all)

    def get(self, run: RunSpec) -> Record | None:
        return self._by_key.get(_key(run.dataset, run.method, run.options))

    def lacks(self, runs: Iterable[RunSpec]) -> list[RunSpec]:
        return distinct(run for run in runs if not self.get(run))

    def finished(self, plans: Sequence[Sequence[RunSpec]]) -> list[list[RunSpec]]:
        """Each plan's runs, without the seeds for which any plan lacks a run."""
        unfinished = {run.options["seed"] for plan in plans for run in self.lacks(plan)}
        return [[run for run in plan if run.options["seed"] not in unfinished] for plan in plans]

    def of(self, runs: Iterable[RunSpec]) -> list[Record]:
        return [record for run in runs if (record := self.get(run))]

    def by_seed(self, runs: Iterable[RunSpec], measure: str = "test_accuracy") -> dict[int, float]:
        return {record["config"]["seed"]: record[measure] for record in self.of(runs) if measure in record}

    def by_pair(self, runs: Iterable[RunSpec], measure: Callable[[Record], float]) -> dict[Any, float]:
        """Runs are paired by their seed and the domain that they leave out."""
        return {
            (each["config"]["seed"], each["config"].get("test_domain")): measure(each)
            for each in self.of(runs)
        }

    def percent(self, runs: Iterable[RunSpec], measure: str = "test_accuracy") -> float | None:
        found = [record for record in self.of(runs) if measure in record]
        self.printed += [(record, measure) for record in found]
        return 100 * fmean(record[measure] for record in found) if found else None

    def gain(
        self, runs: Iterable[RunSpec], baseline: Iterable[RunSpec], *, measure: str = "test_accuracy"
    ) -> Effect | None:
        """In points. None without two pairs."""
        ours, theirs = (self.by_pair(each, lambda record: 100 * record[measure]) for each in (runs, baseline))
        paired = differences(ours, theirs)
        return Effect.of(paired.values()) if len(paired) > 1 else None

    def add(self, study: str, record: Record) -> None:
        path = self.folder / f"{study}.jsonl"
        with locked(self.folder, wait=True):
            line = json.dumps(as_json(record), separators=(",", ":")).encode() + b"\n"
            write_atomically(path, (path.read_bytes() if path.exists() else b"") + line)
        self._all.append(as_json(record))
        self._by_key = _of_one_version(self._all)


def open_records(folder: str | None) -> Records:
    """The shipped ones, or those in a folder that a user named."""
    path = None if folder is None else user_path(folder)
    if path and not any(path.glob("*.jsonl")):
        raise InputError(f"{path} holds no records. `evil study NAME --out DIR` makes them.")
    return Records(path)


def _key(setting: str, method: str, options: dict[str, Any]) -> str:
    return json.dumps(as_json([setting, method, options]), sort_keys=True)


def _key_of(record: Record) -> str:
    return _key(record["setting"], record["config"]["method"], record["options"])


def _version(record: Record) -> str:
    source = record.get("provenance", {}).get("source", "")
    return "shipped" if source[:12] in SHIPPED["sources"] else source


def _of_one_version(records: Iterable[Record]) -> dict[str, Record]:
    """By key. Of the runs behind one mean, those of today's code stay, or else those of the commonest."""
    means = defaultdict(list)
    for record in records:
        setting, options = record["setting"], record["options"]
        if setting in folds_of(benchmark_of(setting)):
            setting = benchmark_of(setting)
        tuning = options["seed"] >= FIRST_TUNING_SEED
        means[_key(setting, record["config"]["method"], options | {"seed": tuning})].append(record)
    kept: dict[str, Record] = {}
    for members in means.values():
        versions = Counter(map(_version, members))
        chosen = source_hash() if source_hash() in versions else versions.most_common(1)[0][0]
        kept |= {_key_of(record): record for record in members if _version(record) == chosen}
    return kept


def _read(path: Path) -> Iterable[Record]:
    with file_errors(f"read {path}"):
        lines = path.read_bytes().splitlines()
    for number, line in enumerate(lines, start=1):
        try:
            record = json.loads(line)
            version, _, _ = int(record["format"]), _key_of(record), int(record["options"]["seed"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"Line {number} of {path} is no study's record. Remove or mend it.") from error
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, and this version reads up to {FORMAT}. Upgrade.")
        yield SHIPPED["data"].get(record.get("data", {}).get("fingerprint", "")[:12], {}) | record
