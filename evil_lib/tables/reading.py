"""Finding and reading the finished runs under a folder: ours, and DomainBed's."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from data_prep.support.errors import InputError
from data_prep.support.options import convert
from evil_lib.methods import method_name
from evil_lib.runs.run import read_result
from evil_lib.runs.store import CHECKPOINT, LOCK, RESULT, Record, read_record
from evil_lib.tables.identity import SHARED, comparable, config_of, part_options, place_of
from evil_lib.tables.tidy import measures
from evil_lib.training.history import LABELS

Selection = Literal["last", "validation", "worst-group", "oracle"]
FAILURE = "failure.json"
DOMAINBEDS = "results.jsonl"
EXAMPLES = 5
Checkpoint = dict[str, Any]  # a line of DomainBed's file
OF_THE_DATA = ("task", "holdout_fraction", "uda_holdout_fraction")
LEAST_HASH = 10_000  # a sweep's `seed` is a hash of 31 bits


def read_records(place: Path, selection: str | None) -> tuple[list[Record], list[str]]:
    """Returns the runs, and notes on what was left out.

    Our runs made their selection as they trained, so `selection` keeps those that made that one. DomainBed's
    record every checkpoint, and are selected here, by training-domain validation unless told otherwise.
    """
    rule = None if selection is None else convert("selection", selection, Selection)
    try:
        place.stat()
    except FileNotFoundError:
        raise InputError(f"There is no folder or file {place}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {place}: {error.strerror}.") from error
    ours, theirs, failed, unfinished = [], [], [], 0
    notes: list[str] = []
    unreadable: list[OSError] = []
    for folder, names in _folders(place, unreadable):
        if RESULT in names:
            ours.append(_read_ours(folder))
        elif FAILURE in names:
            failed.append(f"{folder.name} failed: {read_failure(folder)}")
        elif CHECKPOINT in names or LOCK in names:
            unfinished += 1
        for name in names:
            if name == DOMAINBEDS or (folder / name == place and name != RESULT):
                theirs += _read_domainbed(folder / name, rule or "validation", notes)
    _settle_seeds(theirs)
    kept = [record for record in ours if rule in (None, record["config"].get("selection", "last"))]
    notes += _left_out("Failed runs", len(failed), failed)
    causes = [f"Cannot read {error.filename}: {error.strerror}." for error in unreadable]
    notes += _left_out("Unreadable files and folders", len(causes), causes)
    notes += _left_out("Unfinished runs", unfinished, [])
    if not kept + theirs:
        wanted = f": no {RESULT} or {DOMAINBEDS}"
        if ours or rule == "worst-group":
            wanted = f" that was trained with selection={rule}"
        raise InputError(" ".join([f"{place} holds no finished run{wanted}.", *notes]))
    notes += _left_out("Runs with another selection", len(ours) - len(kept), [])
    return sorted(kept + theirs, key=_row_order), notes


def read_failure(folder: Path) -> str | None:
    """Returns why the run in that folder failed, or None if it has not."""
    if not (folder / FAILURE).exists():
        return None
    try:
        return str(read_record(folder / FAILURE, ("error",))["error"])
    except InputError as error:  # the run failed all the same
        return str(error)


def _folders(place: Path, unreadable: list[OSError]) -> Iterator[tuple[Path, list[str]]]:
    """Gives each folder once, whatever links lead to it, with its files. Hidden folders are passed over."""
    walk = os.walk(place, onerror=unreadable.append, followlinks=True)
    seen = set(Path(os.path.realpath(place)).parents)  # a link upwards would bring in other studies
    if place.is_file():
        walk, seen = iter([(str(place.parent), [], [place.name])]), set()
    for top, below, names in walk:
        if (real := Path(top).resolve()) in seen:
            below.clear()
            continue
        seen.add(real)
        below[:] = sorted(name for name in below if not name.startswith("."))
        for path in [Path(top, name) for name in names]:
            try:
                if path == place or path.name in (RESULT, FAILURE, DOMAINBEDS):
                    path.open("rb").close()
                elif os.path.islink(path):  # noqa: PTH114  pathlib's raises without permission
                    path.stat()  # a broken link, or a loop of them, may have led to runs
            except OSError as error:
                unreadable.append(error)
                names = [] if path.name == RESULT else [name for name in names if name != path.name]
        yield Path(top), names


def _row_order(record: Record) -> tuple[object, ...]:
    """Sorts ERM first, and a method's variants by the values that were set for them."""
    method, trial = record["config"]["method"], record["config"]["trial"]
    values = (
        (name, value, "") if isinstance(value, int | float) else (name, 0, str(value))
        for name, value in part_options(record).items()
        if not (trial and name in record["searched"])
    )
    return method != "erm", method, trial, sorted(values)


def _left_out(what: str, count: int, causes: list[str]) -> list[str]:
    more = f" The first {EXAMPLES} follow." if len(causes) > EXAMPLES else ""
    return [f"{what}, which are left out: {count}.{more}", *causes[:EXAMPLES]] if count else []


def _read_ours(folder: Path) -> Record:
    record = read_result(folder)
    try:  # so that what it lacks shows here, where its file is known
        place_of(comparable([record]))
        config_of(record)
        measures(record)
        float(record["density"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{folder / RESULT} is damaged: it has no usable {error}.") from error
    return record


def _read_domainbed(path: Path, selection: str, notes: list[str]) -> list[Record]:
    """Returns our record for each run with one test domain in DomainBed's file, by its own rules.

    The score is the test domain's "in" split, and validation is the mean of the training domains' "out"
    splits. The oracle sees only each trial's last step. Validation never selects a checkpoint with NaN or
    null, and a run whose reported accuracy is one is left out.
    """
    if selection == "worst-group":
        notes.append("DomainBed's runs record no groups, and are left out.")
        return []
    try:
        runs = _runs(path, notes)
        single = [run for run in runs if len(run[0]["args"]["test_envs"]) == 1]
        if len(single) < len(runs):
            notes.append("DomainBed's runs with two test domains are left out.")
        return [record for run in single if (record := _record(run, selection, path, notes))]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not in DomainBed's format: it has no usable {error}.") from error


def _settle_seeds(records: list[Record]) -> None:
    """Decides which of DomainBed's two seeds is the run's seed for us.

    Its sweep repeats runs by `trial_seed`, and hashes `seed` from the other arguments. By hand, people vary
    either. A large `seed` is theirs if two runs differ in nothing that is hashed.
    """
    large: dict[tuple[object, ...], set[int]] = defaultdict(set)
    for record in (record for record in records if record["provenance"]["seed"] >= LEAST_HASH):
        hashed = (record["config"][name] for name in ("dataset", "method", "test_domain", "trial", "seed"))
        large[tuple(hashed)].add(record["provenance"]["seed"])
    chosen = {seed for seeds in large.values() if len(seeds) > 1 for seed in seeds}
    by_hand: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if (seed := record["provenance"]["seed"]) < LEAST_HASH or seed in chosen:
            by_hand[record["config"]["dataset"]].append(record)
    for runs in by_hand.values():
        pairs = {(run["config"]["seed"], run["provenance"]["seed"]) for run in runs}
        splits = {trial_seed for trial_seed, _ in pairs}
        if len(splits) == len(pairs) and splits != {0}:  # the trial seed alone tells the runs apart
            continue
        for run in runs:
            if len(splits) > 1:  # both were varied, so each split of the data is a setting
                run["data"]["options"].append("trial_seed")
                run["config"]["trial_seed"] = run["config"]["seed"]
            run["config"]["seed"] = run["provenance"]["seed"]


def _runs(path: Path, notes: list[str]) -> list[list[Checkpoint]]:
    """Returns each run's checkpoints. Of several attempts, the latest of those that got furthest counts."""
    attempts: dict[str, list[list[Checkpoint]]] = defaultdict(lambda: [[]])
    for number, line in enumerate(path.read_bytes().splitlines(keepends=True), start=1):
        try:
            checkpoint = json.loads(line)
        except ValueError:
            if not line.strip():
                continue
            if line.endswith(b"\n"):
                raise InputError(f"{path}, line {number}, is not JSON. Mend or remove it.") from None
            notes.append(f"The last line of {_short(path)} is cut short, and is left out.")
            continue
        same = attempts[json.dumps(checkpoint["args"], sort_keys=True)]
        if same[-1] and checkpoint["step"] <= same[-1][-1]["step"]:
            notes.append(f"{_short(path)} holds a rerun. The latest of those that got furthest counts.")
            same.append([earlier for earlier in same[-1] if earlier["step"] < checkpoint["step"]])
        same[-1].append(checkpoint)
    return [max(reversed(same), key=lambda run: run[-1]["step"]) for same in attempts.values()]


def _record(run: list[Checkpoint], selection: str, path: Path, notes: list[str]) -> Record | None:
    arguments, steps = run[0]["args"], run[-1]["step"] + 1
    test = f"env{arguments['test_envs'][0]}"
    held_out = {key for each in run for key in each if re.fullmatch(r"env\d+_out_acc", key)}

    def mean(checkpoint: Checkpoint, *keys: str) -> float:
        return fmean(math.nan if checkpoint[key] is None else checkpoint[key] for key in keys)

    def validation(checkpoint: Checkpoint) -> float:
        return mean(checkpoint, *held_out - {f"{test}_out_acc"})

    sound = [checkpoint for checkpoint in run if math.isfinite(validation(checkpoint))]
    chosen = max(sound, key=validation) if sound and selection == "validation" else run[-1]
    accuracies = {"validation_accuracy": validation(chosen), "test_accuracy": mean(chosen, f"{test}_in_acc")}
    if selection == "oracle":
        accuracies["oracle_accuracy"] = mean(chosen, f"{test}_out_acc")
    if not all(map(math.isfinite, accuracies.values())):
        notes.append(f"A run in {_short(path)} is left out: its accuracy is NaN or null.")
        return None
    if len(sound) < len(run):
        notes.append("DomainBed's checkpoints whose validation accuracy is NaN or null are never selected.")
    if not (path.parent / "done").exists() and steps != arguments.get("steps"):
        notes.append("Some of DomainBed's runs have no `done` file, and may have been cut short.")
    dataset, method = f"DomainBed's {arguments['dataset']}", arguments["algorithm"]
    with suppress(InputError):  # DomainBed has methods that we do not
        method = method_name(method)
    of_data = {"test_domain": test} | {name: arguments.get(name) for name in OF_THE_DATA}
    config = dict.fromkeys(SHARED) | json.loads(arguments.get("hparams") or "{}") | of_data
    config |= {"dataset": dataset, "method": str(method), "selection": selection, "steps": steps}
    return accuracies | {
        "density": 1.0,
        "worst_group_accuracy": math.nan,
        "selection": f"{LABELS[selection]}, last step" if selection == "oracle" else LABELS[selection],
        "config": config | {"seed": int(arguments["trial_seed"]), "trial": int(arguments["hparams_seed"])},
        "searched": [],
        "drawn": dict(run[0].get("hparams") or {}),
        "own_code": {},
        "data": {"options": list(of_data), "fingerprint": dataset, "classes": []},
        "provenance": {"source": None, "seed": int(arguments.get("seed") or 0)},
    }


def _short(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"
