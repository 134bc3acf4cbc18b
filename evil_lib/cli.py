"""The `evil` command. A user's mistake exits with status 2 and a message, without a traceback."""

import argparse
import hashlib
import json
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import data_prep
from data_prep.catalogue import DATASETS, OPTIONS, find
from data_prep.errors import InputError
from data_prep.files import cache_folder, user_path, write_atomically
from data_prep.options import Count, convert
from data_prep.preview import contact_sheet
from evil_lib import __version__, compare, render, train
from evil_lib.config import Config, check_option_names
from evil_lib.methods import catalogue
from evil_lib.reports.flagged import PICTURE, TABLE, flagged
from evil_lib.sweeps.own_code import import_own_code
from evil_lib.training.options import MachineOptions, RunOptions

RUNS_FAILED, INTERRUPTED = 1, 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="evil", description="A companion to the EVIL and SFP papers.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Any, summary: str) -> argparse.ArgumentParser:
        # An abbreviation that works today could become ambiguous when a flag is added.
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(action=action)
        return added

    reproduce = command("reproduce", run_reproduce, "Run the notebooks, and write their figures.")
    reproduce.add_argument("--profile", default="quick", help="quick (the default), laptop or paper")
    reproduce.add_argument("--only", nargs="+", metavar="NN", help="notebook numbers, as in: 01 04")
    reproduce.add_argument(
        "--out", metavar="DIR", help="gets notebooks/ and figures/; outputs/PROFILE if unset"
    )

    training = command("train", run_train, "Train one method on one dataset.")
    training.add_argument("--dataset", required=True, metavar="NAME|FOLDER|CSV", help=", ".join(DATASETS))
    training.add_argument(
        "--method", required=True, metavar="NAME", help="parts joined by +, as in evil+rex+sam"
    )
    training.add_argument(
        "--out", required=True, metavar="DIR", help="gets result.json and model.safetensors"
    )
    training.add_argument("--code", metavar="FILE", help="Python that registers your own method or network")
    training.add_argument("--seed", metavar="N", help="0 if unset")
    training.add_argument("--steps", metavar="N", help="1000 if unset, and 300 on photos")
    training.add_argument("--test-domain", metavar="NAME", help="the domain left out of training")
    training.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="any option that `evil methods` lists"
    )

    sweep = command("sweep", run_sweep, "Train a plan's grid of datasets, methods, seeds and options.")
    sweep.add_argument("plan", metavar="PLAN.yaml")
    sweep.add_argument("--out", required=True, metavar="DIR", help="gets one folder a run")
    engine = sweep.add_mutually_exclusive_group()
    engine.add_argument("--workers", metavar="N", help="runs at once; one a GPU, or else 1, if unset")
    engine.add_argument("--slurm", action="store_true", help="submit the runs to Slurm, and wait for them")
    sweep.add_argument("--dry-run", action="store_true", help="count the runs and estimate their cost")

    study = command("study", run_study, "Run the experiments behind the shipped results again.")
    study.add_argument("names", nargs="+", metavar="NAME", help="docs/results.md names each table's")
    study.add_argument(
        "--out", required=True, metavar="DIR", help="gets NAME.jsonl; what it holds is skipped"
    )
    study.add_argument("--workers", metavar="N", help="runs at once; one a GPU, or else 1, if unset")
    study.add_argument("--only", nargs="+", default=[], metavar="BENCHMARK", help="as in: rotated colored")
    study.add_argument("--dry-run", action="store_true", help="count the runs that are left")

    claims = command("claims", run_claims, "Give a verdict on each claim of the papers, from the records.")
    claims.add_argument("ids", nargs="*", metavar="ID", help="show these claims case by case, as in: E3 S2")
    claims.add_argument("--json", action="store_true", help="a JSON list, with every case")

    figures = command("figures", run_figures, "Redraw the figures and tables from the records.")
    figures.add_argument("--out", default="figures", metavar="DIR", help="figures if unset")
    for each in (claims, figures):
        each.add_argument(
            "--records", metavar="DIR", help="of your own `evil study`; the shipped ones if unset"
        )

    inspect = command(
        "inspect", run_inspect, "Count a dataset's images, and list duplicates and skipped files."
    )
    inspect.add_argument("dataset", metavar="NAME|FOLDER|CSV")
    inspect.add_argument("--json", action="store_true", help="everything, as one JSON object")
    inspect.add_argument("--pictures", metavar="FILE", help="a PNG of samples; in the cache if unset")
    inspect.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="an option of the data"
    )

    report = command("report", run_report, "Compare the finished runs under a folder: ours or DomainBed's.")
    report.add_argument("folder", metavar="DIR")
    report.add_argument("--format", default="markdown", choices=["markdown", "latex", "csv"])
    report.add_argument("--baseline", metavar="METHOD", help="erm, or else the first, if unset")
    report.add_argument(
        "--selection", choices=["last", "validation", "oracle"], help="the rule of model selection"
    )

    methods = command("methods", run_methods, "List the parts of methods, and every option.")
    methods.add_argument("--json", action="store_true", help="the parts as a JSON list")

    init = command("init", run_init, "Copy the notebooks into a folder of your own.")
    init.add_argument("folder", metavar="DIR")

    export = command("export", run_export, "Write the lessons as linked HTML pages that read offline.")
    export.add_argument("folder", metavar="DIR")
    export.add_argument("--notebooks", metavar="DIR", help="your own executed lessons; the packaged if unset")
    return parser


def run_reproduce(arguments: argparse.Namespace) -> None:
    from evil_lib.lessons.notebooks import reproduce

    reproduce(arguments.profile, arguments.only, arguments.out)


def run_init(arguments: argparse.Namespace) -> None:
    from evil_lib.lessons.notebooks import copy_notebooks

    copy_notebooks(user_path(arguments.folder))


def run_export(arguments: argparse.Namespace) -> None:
    from evil_lib.lessons.web import export

    source = None if arguments.notebooks is None else user_path(arguments.notebooks)
    export(user_path(arguments.folder), source)


def run_inspect(arguments: argparse.Namespace) -> None:
    inventory = data_prep.inspect(arguments.dataset, **gather_options(arguments))
    pictures = None
    if inventory.pictures:
        sheet = contact_sheet(inventory.pictures.values())
        usual = cache_folder() / "pictures" / f"{hashlib.sha256(sheet).hexdigest()[:12]}.png"
        pictures = user_path(arguments.pictures or usual)
        write_atomically(pictures, sheet)
    if arguments.json:
        print(json.dumps(inventory.as_dict() | {"pictures": pictures and str(pictures)}, indent=1))
    else:
        print(
            inventory,
            f"\n\nSamples of {', '.join(inventory.pictures)}: {pictures}" if pictures else "",
            sep="",
        )


def run_report(arguments: argparse.Namespace) -> None:
    table = compare(arguments.folder, baseline=arguments.baseline, selection=arguments.selection)
    print(render(table, arguments.format), end="")
    if arguments.format == "csv":  # which has no place for them
        print(*table.attrs["notes"], sep="\n", file=sys.stderr)


def run_train(arguments: argparse.Namespace) -> None:
    import_own_code(arguments.code and str(user_path(arguments.code)))
    options = gather_options(arguments)
    data_names = find(arguments.dataset).options.names()
    check_option_names(arguments.method, options, arguments.dataset)
    # A wrong value shows before any download.
    Config.resolve(arguments.method, options | {"pretrained": False, "weights": None, "freeze_bn": False})
    data_options = {name: options.pop(name) for name in data_names if name in options}
    data = data_prep.load(arguments.dataset, **data_options)
    run = train(data, arguments.method, out=arguments.out, **options)
    print(f"{run}\nStored in {arguments.out}")
    if "row" in run.flags:
        mistakes = flagged(run, data)
        try:
            if not (user_path(arguments.out) / TABLE).exists():  # the user may have made notes in it
                mistakes.save(arguments.out)
            print(f"{mistakes} See {TABLE} and {PICTURE} there.")
        except InputError as error:  # a finished run opens from a read-only folder too
            print(mistakes, error)


def run_sweep(arguments: argparse.Namespace) -> int:
    from evil_lib.sweeps.command import sweep

    workers = convert("--workers", arguments.workers, Count | None)
    plan, out = user_path(arguments.plan), user_path(arguments.out)
    return RUNS_FAILED if sweep(plan, out, workers, arguments.slurm, arguments.dry_run) else 0


def run_study(arguments: argparse.Namespace) -> int:
    from evil_lib.studies.running import run_studies

    workers, out = convert("--workers", arguments.workers, Count | None), user_path(arguments.out)
    return RUNS_FAILED if run_studies(arguments.names, out, workers, arguments.dry_run, arguments.only) else 0


def run_claims(arguments: argparse.Namespace) -> None:
    from evil_lib.studies.claims.listing import listing, verdicts
    from evil_lib.studies.records import open_records

    found = verdicts(open_records(arguments.records), arguments.ids)
    print(json.dumps(found, indent=1) if arguments.json else listing(found, by_case=bool(arguments.ids)))


def run_figures(arguments: argparse.Namespace) -> None:
    from evil_lib.studies.figures import redraw
    from evil_lib.studies.records import open_records

    redraw(open_records(arguments.records), user_path(arguments.out))


def gather_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name, None) for name in ("seed", "steps", "test_domain")}
    options = {name: value for name, value in options.items() if value is not None}
    for setting in arguments.set:
        name, equals, value = (piece.strip() for piece in setting.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, as in --set sparsity=0.6, but got {setting!r}.")
        if options.setdefault(name, value) != value:
            raise InputError(f"{name} is given twice, as {options[name]} and as {value}. Keep one.")
    return options


def run_methods(arguments: argparse.Namespace) -> None:
    parts = catalogue()
    if arguments.json:
        print(json.dumps(parts, indent=1))
        return
    print("A method is an objective, and optionally one part of each other kind: evil+rex+sam.\n")
    meanings: dict[str, str] = {}
    for part in parts:
        print(f"{part['name']:<26}{part['kind']:<12}{part['summary']}")
        if part["options"]:
            print(
                " " * 38 + " ".join(f"{name}={entry['default']}" for name, entry in part["options"].items())
            )
        for name, entry in part["options"].items():
            meanings.setdefault(name, entry["meaning"])
    print("\nOptions of the parts")
    for name, meaning in meanings.items():
        print(f"  {name:<32} {meaning}")
    sections = {"every run": [RunOptions, MachineOptions]} | {name: [each] for name, each in OPTIONS.items()}
    for title, classes in sections.items():
        print(f"\nOptions of {title}")
        for entry in (entry for options in classes for entry in fields(options)):
            default = ",".join(map(str, entry.default)) if isinstance(entry.default, tuple) else entry.default
            setting = entry.name if default in (None, "") else f"{entry.name}={default}"
            print(f"  {setting:<32} {entry.metadata['meaning']}")


def parse(words: list[str]) -> argparse.Namespace:
    if "--test-domain" in words[:-1]:  # argparse would take the domain -90% for a flag
        at = words.index("--test-domain")
        words[at : at + 2] = [f"--test-domain={words[at + 1]}"]
    parser = build_parser()
    arguments, unrecognised = parser.parse_known_args(words)
    if unrecognised:
        hint = ". Options without a flag are given as --set KEY=VALUE; `evil methods` lists them."
        parser.error(f"unrecognized arguments: {' '.join(unrecognised)}{hint * ('set' in arguments)}")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(list(sys.argv[1:] if argv is None else argv))
    status = 0
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"evil: {message}", file=sys.stderr)
            status = arguments.action(arguments) or 0
            sys.stdout.flush()
    except InputError as error:
        print(f"evil: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("evil: interrupted. The same command goes on from the last checkpoint.", file=sys.stderr)
        return INTERRUPTED
    return status
