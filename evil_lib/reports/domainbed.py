"""Reading DomainBed's `results.jsonl`, by its own rules of selection."""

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
from evil_lib.reports.entries import Entry
from evil_lib.training.selection import LABELS

OF_THE_DATA = ("task", "holdout_fraction", "uda_holdout_fraction")
SHARED = (
    "lr",
    "batch_size",
    "weight_decay",
    "data_augmentation",
    "resnet18",
    "resnet50_augmix",
    "vit",
    "freeze_bn",
)


def read_domainbed(path: Path, selection: str, notes: list[str]) -> list[Entry]:
    """One entry a run with one test domain. A file usually holds one run, with a line a checkpoint."""
    runs: dict[str, list[dict[str, Any]]] = defaultdict(list)
    try:
        for record in _records(path, notes):
            runs[json.dumps(record["args"], sort_keys=True)].append(record)
        single = [records for records in runs.values() if len(records[0]["args"]["test_envs"]) == 1]
        notes += ["DomainBed's runs with two test domains are left out."] * (len(single) < len(runs))
        finished = (path.parent / "done").exists()
        return [_entry(records, selection, finished, notes) for records in single]
    except (KeyError, TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is not in DomainBed's format: it has no usable {error}.") from error


def _records(path: Path, notes: list[str]) -> list[dict[str, Any]]:
    try:
        lines = path.read_bytes().splitlines(keepends=True)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    records = []
    for number, line in enumerate(lines, start=1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except ValueError:
            if line.endswith(b"\n"):
                raise InputError(f"{path}, line {number}, is not JSON. Mend or remove it.") from None
            notes.append(f"The last line of {path.parent.name}/{path.name} is cut short, and is left out.")
    return records


def _entry(records: list[dict[str, Any]], selection: str, finished: bool, notes: list[str]) -> Entry:
    arguments, last = records[0]["args"], max(records, key=lambda record: record["step"])
    test = f"env{arguments['test_envs'][0]}"

    def validation(record: dict[str, Any]) -> float:
        held_out = [key for key in record if re.fullmatch(r"env\d+_out_acc", key)]
        return fmean(record[key] for key in held_out if key != f"{test}_out_acc")

    chosen = max(records, key=validation) if selection == "validation" else last
    if not finished and last["step"] + 1 != arguments.get("steps"):
        notes.append("Some of DomainBed's runs have no `done` file, and may have been cut short.")
    method = arguments["algorithm"]
    with suppress(InputError):  # DomainBed has methods that we do not
        method = method_name(method)
    given = json.loads(arguments.get("hparams") or "{}")
    return Entry(
        dataset=f"DomainBed's {arguments['dataset']}",
        method=method,
        # A sweep derives `seed` from the others. By hand, people vary it alone.
        seed=arguments["trial_seed"] or (arguments.get("seed", 0) if arguments.get("seed", 0) < 1000 else 0),
        trial=arguments["hparams_seed"],
        data_options={"test_domain": test} | {name: arguments.get(name) for name in OF_THE_DATA},
        run_options={"selection": selection, "steps": last["step"] + 1}
        | {name: given.pop(name, None) for name in SHARED},
        part_options=given,
        searched=frozenset(),
        score=chosen[f"{test}_out_acc"] if selection == "oracle" else validation(chosen),
        measures={
            "density": 1.0,
            "validation_accuracy": validation(chosen),
            "worst_group_accuracy": math.nan,
            "test_accuracy": chosen[f"{test}_in_acc"],
            "selection": LABELS[selection] + ", last step" * (selection == "oracle"),
        },
    )
