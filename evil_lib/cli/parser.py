"""The commands and their flags."""

import argparse

from evil_lib.version import __version__


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="evil", description="A companion to the EVIL and SFP papers.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        # An abbreviation that works today could become ambiguous when a flag is added.
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(command=name)
        return added

    reproduce = command("reproduce", "Run the notebooks, and write their figures.")
    reproduce.add_argument("--profile", default="quick", help="quick (the default), laptop or paper")
    reproduce.add_argument("--only", nargs="+", metavar="NN", help="notebook numbers, as in: 01 04")
    reproduce.add_argument(
        "--out", metavar="DIR", help="gets notebooks/ and figures/; outputs/PROFILE if unset"
    )

    training = command("train", "Train one method on one dataset.")
    training.add_argument(
        "--dataset", required=True, metavar="NAME|FOLDER|CSV", help="`evil methods` lists the names"
    )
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

    sweep = command("sweep", "Train a plan's grid of datasets, methods, seeds and options.")
    sweep.add_argument("plan", metavar="PLAN.yaml")
    sweep.add_argument("--out", required=True, metavar="DIR", help="gets one folder a run")
    engine = sweep.add_mutually_exclusive_group()
    engine.add_argument("--workers", metavar="N", help="runs at once; one a GPU, or else 1, if unset")
    engine.add_argument("--slurm", action="store_true", help="submit the runs to Slurm, and wait for them")
    sweep.add_argument("--dry-run", action="store_true", help="count the runs and estimate their cost")

    study = command("study", "Run the experiments behind the shipped results again.")
    study.add_argument("names", nargs="+", metavar="NAME", help="docs/results.md names each table's")
    study.add_argument(
        "--out", required=True, metavar="DIR", help="gets NAME.jsonl; what it holds is skipped"
    )
    study.add_argument("--workers", metavar="N", help="runs at once; one a GPU, or else 1, if unset")
    study.add_argument("--only", nargs="+", default=[], metavar="BENCHMARK", help="as in: rotated colored")
    study.add_argument("--dry-run", action="store_true", help="count the runs that are left")

    claims = command("claims", "Give a verdict on each claim of the papers, from the records.")
    claims.add_argument("ids", nargs="*", metavar="ID", help="show these claims case by case, as in: E3 S2")
    claims.add_argument("--json", action="store_true", help="a JSON list, with every case")

    figures = command("figures", "Redraw the figures and tables from the records.")
    figures.add_argument("--out", default="figures", metavar="DIR", help="figures if unset")
    for each in (claims, figures):
        each.add_argument(
            "--records", metavar="DIR", help="of your own `evil study`; the shipped ones if unset"
        )

    inspect = command("inspect", "Count a dataset's images, and list duplicates and skipped files.")
    inspect.add_argument("dataset", metavar="NAME|FOLDER|CSV")
    inspect.add_argument("--json", action="store_true", help="everything, as one JSON object")
    inspect.add_argument("--pictures", metavar="FILE", help="a PNG of samples; in the cache if unset")
    inspect.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="an option of the data"
    )

    report = command("report", "Compare the finished runs under a folder: ours or DomainBed's.")
    report.add_argument("folder", metavar="DIR")
    report.add_argument("--format", default="markdown", choices=["markdown", "latex", "csv"])
    report.add_argument("--baseline", metavar="METHOD", help="erm, or else the first, if unset")
    report.add_argument(
        "--selection", choices=["last", "validation", "oracle"], help="the rule of model selection"
    )

    methods = command("methods", "List the parts of methods, and every option.")
    methods.add_argument("--json", action="store_true", help="the parts as a JSON list")

    init = command("init", "Copy the notebooks into a folder of your own.")
    init.add_argument("folder", metavar="DIR")

    export = command("export", "Write the lessons as linked HTML pages that read offline.")
    export.add_argument("folder", metavar="DIR")
    export.add_argument("--notebooks", metavar="DIR", help="your own executed lessons; the packaged if unset")
    return parser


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
