"""DomainBed's `results.jsonl` as our records, by its own rules of selection.

The score is the test domain's "in" split, and validation is the mean of the training domains' "out" splits.
The oracle sees only each trial's last step. Of several attempts at a run, the latest of those that got
furthest counts. Validation never selects a checkpoint with NaN or null, and a run whose reported accuracy
is one is left out. If one trial seed has several seeds, each trial seed is a setting.
"""

import json
import math
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from data_prep.support.errors import InputError
from evil_lib.methods import method_name
from evil_lib.runs.store import Record
from evil_lib.training.selection import LABELS

Checkpoint = dict[str, Any]  # a line of the file
OF_THE_DATA = ("task", "holdout_fraction", "uda_holdout_fraction")
OF_THE_NETWORK = ("resnet18", "resnet50_augmix", "vit", "freeze_bn")
SHARED = ("lr", "batch_size", "weight_decay", "data_augmentation", *OF_THE_NETWORK)
LEAST_HASH = 10_000  # a sweep's `seed` is a hash of 31 bits


def read_domainbed(path: Path, selection: str, notes: list[str]) -> list[Record]:
    """One record a run with one test domain. Give all files' records to `settle_seeds`."""
    if selection == "worst-group":
        notes.append("DomainBed's runs record no groups, and are left out.")
        return []
    try:
        runs = _runs(path, notes)
        single = [run for run in runs if len(run[0]["args"]["test_envs"]) == 1]
        notes += ["DomainBed's runs with two test domains are left out."] * (len(single) < len(runs))
        return [record for run in single if (record := _record(run, selection, path, notes))]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not in DomainBed's format: it has no usable {error}.") from error


def settle_seeds(records: list[Record]) -> None:
    """A sweep repeats its runs by `trial_seed`, and hashes `seed` from the other arguments.

    By hand, people vary either. A large `seed` is theirs if two runs differ in nothing that is hashed.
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
        for run in runs if len(splits) < len(pairs) or splits == {0} else ():
            if len(splits) > 1:  # both were varied, so each split of the data is a setting
                run["data"]["options"].append("trial_seed")
                run["config"]["trial_seed"] = run["config"]["seed"]
            run["config"]["seed"] = run["provenance"]["seed"]


def _runs(path: Path, notes: list[str]) -> list[list[Checkpoint]]:
    """DomainBed appends, so a file may hold several runs, and several attempts at one."""
    attempts: dict[str, list[list[Checkpoint]]] = defaultdict(lambda: [[]])
    for number, line in enumerate(path.read_bytes().splitlines(keepends=True), start=1):
        try:
            checkpoint = json.loads(line)
        except ValueError:
            if line.strip() and line.endswith(b"\n"):
                raise InputError(f"{path}, line {number}, is not JSON. Mend or remove it.") from None
            notes += [f"The last line of {_short(path)} is cut short, and is left out."] * bool(line.strip())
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
        "selection": LABELS[selection] + ", last step" * (selection == "oracle"),
        "config": config | {"seed": int(arguments["trial_seed"]), "trial": int(arguments["hparams_seed"])},
        "searched": [],
        "drawn": dict(run[0].get("hparams") or {}),
        "own_code": {},
        "data": {"options": list(of_data), "fingerprint": dataset, "classes": []},
        "provenance": {"source": None, "seed": int(arguments.get("seed") or 0)},
    }


def _short(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"
