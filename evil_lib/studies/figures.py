"""`evil figures`: every figure that the records allow, with no download and no training."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import data_prep
from data_prep.support.errors import file_errors
from data_prep.support.files import check_output, write_output
from evil_lib import plots, theory
from evil_lib.plots import accuracy
from evil_lib.plots.style import check_figure, save_figure
from evil_lib.runs.config import Config
from evil_lib.runs.spec import RunSpec
from evil_lib.runs.store import Record
from evil_lib.studies import comparison, pacs, papers, regimes
from evil_lib.studies.claims import evil
from evil_lib.studies.claims.listing import verdicts
from evil_lib.studies.claims.theory import MAJORITY, SIGMAS
from evil_lib.studies.claims.wording import worded
from evil_lib.studies.comparison import TUNED_ON
from evil_lib.studies.counterparts import HEADING, counterparts
from evil_lib.studies.papers import BACKGROUNDS, ROTATED, tuned, watched
from evil_lib.studies.rebalancing import EXTREME, STRONG, runs_of
from evil_lib.studies.records import Records
from evil_lib.tables.comparison import accuracy_columns
from evil_lib.tables.identity import NOT_SETTINGS
from evil_lib.tables.tidy import pictures

PROFILE = "laptop"
Plot = Callable[[pd.DataFrame], Figure]
Rows = list[dict[str, Any]]
Noted = tuple[pd.DataFrame, str]  # what a figure plots, and a note of its data and scale


class Drawing(NamedTuple):
    study: str  # that makes its records
    plot: Plot
    table: Callable[[], Noted | None]  # None if a record is missing


def shipped(records: Records) -> dict[str, Drawing]:
    def drawing(study: str, runs: Mapping[str, Sequence[RunSpec]], plot: Plot = plots.comparison) -> Drawing:
        return Drawing(study, plot, partial(table_of, runs, plot, records))

    def compared(*methods: str) -> dict[str, Sequence[RunSpec]]:
        return {method: tuned(ROTATED, method, records) for method in methods}

    def probed(study: str, plot: Plot, setting: str, probe: str, *methods: str) -> Drawing:
        return drawing(study, {method: watched(setting, method, probe, records) for method in methods}, plot)

    def largest(study: str, plot: Plot, probe: str, *methods: str) -> Drawing:
        small, larger = (
            {method: runs(method) for method in methods} for runs in evil.analysed(probe, records)
        )
        return drawing(study, small if any(map(records.lacks, larger.values())) else larger, plot)

    def hessians(*methods: str) -> Drawing:
        return largest("E13", plots.hessian, "spectrum", *methods)

    def rebalanced(setting: str) -> Drawing:
        runs = {method: runs_of(setting, method, records) for method in ("erm", "jtt", "lff", "rebalance")}
        return drawing("rebalance", runs | {"unbiased data": runs_of("digit unbiased", "erm", records)})

    methods = {name: comparison.tuned(TUNED_ON, name, records) for name in comparison.COMPARED[TUNED_ON]}
    levels = {
        f"evil, {at}% pruned": papers.at_sparsity(ROTATED, "evil", at, records) for at in papers.SPARSITIES
    }
    starts = {name: papers.from_first_mask(name, records) for name in evil.FIRST_MASKS}
    pairs = (each for method in evil.FURTHER_OBJECTIVES for each in (method, evil.under_evil(method)))
    variance = largest("E4", plots.gradient_variance, "gradient-variance", *evil.MASKS)
    return {
        "verdicts": Drawing("claims", accuracy.verdicts, partial(all_cases, records)),
        "gain_map": Drawing("map", accuracy.gain_map, partial(all_gains, records)),
        "evil_on_pacs": drawing("pacs", pacs.compared(records), accuracy.folds),
        "methods_comparison": drawing("comparison", methods),
        "rebalance_strong_bias": rebalanced(STRONG),
        "rebalance_extreme_bias": rebalanced(EXTREME),
        "evil_fig1_gradient_variance": variance,
        "evil_table2_sparsity": drawing("E8", compared("erm") | levels),
        "evil_fig3a_recall": drawing("E9", evil.at_papers_alpha(records)),
        "evil_fig3b_first_mask": drawing("E10", starts),
        "evil_fig4_schedule": drawing("E11", evil.scheduled(records)),
        "evil_fig5_sharpness": largest("E12", plots.sharpness, "sharpness", "sam", "evil+sam"),
        "evil_fig6_hessian_erm": hessians("erm", "evil", "random-mask"),
        "evil_fig9_hessian_sam": hessians("sam", "evil+sam"),
        "evil_fig10_hessian_rex": hessians("rex", "evil+rex"),
        "evil_fig8_objectives": drawing("E14", compared(*pairs)),
        "sfp_fig2_threshold": probed("S4", plots.threshold, BACKGROUNDS, "losses", "sfp"),
        "sfp_fig4_losses": probed("S5", plots.group_losses, BACKGROUNDS, "losses", "gated", "sfp"),
    }


def table_of(runs: Mapping[str, Sequence[RunSpec]], plot: Plot, records: Records) -> Noted | None:
    """`runs` are by their label in the figure."""
    if not runs or any(map(records.lacks, runs.values())):
        return None
    found = [(label, record) for label in runs for record in records.of(runs[label])]
    table = pd.DataFrame(
        {"method": label, "seed": record["config"]["seed"], **row}
        for label, record in found
        for row in rows_for(plot, record)
    )
    config, data = (found[0][1][key] for key in ("config", "data"))
    scale = f"{config['steps']:,} steps; selection: last step; seeds: {table.seed.nunique()}"
    recipe = f"{config['image_size']} px." if plot is accuracy.folds else data["recipe"]
    source = f"{config['dataset']} from the {data['source']}. {recipe}"
    return table, f"Data: {source}\n{config['network']}; {scale}{tuning_note(found)}."


def tuning_note(found: Sequence[tuple[str, Record]]) -> str:
    """Names the options that a study set to other values than their defaults."""
    names: set[str] = set()
    for _, record in found:
        defaults = Config.resolve(record["config"]["method"], {}).flat()
        names |= {name for name, value in record["options"].items() if defaults.get(name, value) != value}
    return f"; tuned or set: {', '.join(sorted(chosen))}" if (chosen := names - NOT_SETTINGS) else ""


def rows_for(plot: Plot, record: Record) -> Rows:
    if plot is accuracy.folds:
        run = {"test_domain": record["config"]["test_domain"], "test_accuracy": record["test_accuracy"]}
        return [run | {key: row[key] for key in ("step", "validation_accuracy")} for row in record["history"]]
    if plot is plots.comparison:
        known = {name: value for name, value in accuracy_columns(record).items() if pd.notna(value)}
        return [{"density": record["density"]} | known]
    if plot is not plots.hessian:
        return record["history"]
    rows: Rows = []
    for over, found in record["spectrum"].items():
        curve = zip(found["eigenvalue"], found["density"], strict=True)
        rows += [{"over": over, "rank": rank, "eigenvalue": at} for rank, at in enumerate(found["top"], 1)]
        rows += [{"over": over, "eigenvalue": at, "density": density} for at, density in curve]
    return rows


def all_cases(records: Records) -> Noted:
    table = pd.DataFrame(
        {"claim": claim["id"], "text": claim["claim"], "overall": claim["finding"], **case}
        for claim in verdicts(records)
        for case in [each for each in claim["cases"] if not each["aside"]] or [worded(claim["finding"])]
    )
    return table, "E is EVIL and S is SFP. Each verdict is about its own scale, which `evil claims` gives."


def all_gains(records: Records) -> Noted | None:
    table = regimes.confirmed_gains(records)
    note = (
        "Means of two paired seeds on development data; rotated digits are tested on 0°.\n"
        "A row changes this: all of MNIST, bias 1.0 and 0.9, small-cnn of width 16, 1,000 steps of Adam."
    )
    return (table, note) if len(table) else None


def proposition() -> Noted:
    errors = theory.proposition_errors(np.arange(1, 20) / 20)
    return errors, "Simulated: 10 invariant and 100 spurious features, q = 0.5."


def linear_model() -> Noted:
    simulations = {
        6: theory.learning_speeds([0.5, 0.6, 0.7, 0.8, 0.9, 0.95], SIGMAS),
        7: theory.loss_gaps(MAJORITY, SIGMAS),
        12: theory.truncation_ratios(MAJORITY, SIGMAS),
    }
    table = pd.concat(simulations, names=["equation"]).reset_index("equation").reset_index(drop=True)
    return table, "Simulated: 80% ID samples in Eq. 7 and 12; 3 seeds."


def samples() -> Noted:
    few = {"train_per_class": 12, "validation_per_class": 2, "test_per_class": 3}
    sets = [data_prep.load("full-colored-mnist", digits="sample")]
    for name in ("colored-object", "scene-object"):
        sets.append(data_prep.load(name, objects="stand-in", image_size=32, **few))
    table = pd.concat(pictures(data).assign(dataset=data.name.replace("-", "-\n", 1)) for data in sets)
    return table, "Data: the 5,000-digit MNIST sample, and drawn stand-ins for COCO and Places365."


COMPUTED = {  # these need no records
    "evil_proposition1": Drawing("", plots.proposition, proposition),
    "sfp_linear_model": Drawing("", plots.linear_model, linear_model),
    "sfp_fig3_datasets": Drawing("", plots.datasets, samples),
}


def redraw(records: Records, out: Path, overwrite: bool = False) -> None:
    """Writes every figure and `tables.md`. Nothing is written if a file that is not ours is in the way."""
    drawings, page = COMPUTED | shipped(records), out / "tables.md"
    for name in drawings:
        check_figure(out, name, overwrite)
    with file_errors(f"read {page}"):
        ours = page.is_file() and page.read_bytes().splitlines()[:1] == HEADING.encode().splitlines()[:1]
    check_output(page, overwrite or ours)
    for name, drawing in drawings.items():
        if found := drawing.table():
            save_figure(out, name, drawing.plot(found[0]), found[0], PROFILE, found[1], overwrite)
            print(out / f"{name}.png", flush=True)
        else:
            print(f"{name} is not run. It needs: evil study {drawing.study} --out DIR")
    write_output(page, counterparts(records).encode(), overwrite or ours)
    print(page)
