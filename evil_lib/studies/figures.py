"""`evil figures`: every figure that the records allow, with no download and no training."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import data_prep
from data_prep.support.files import write_atomically
from evil_lib import plots, theory
from evil_lib.plots import findings
from evil_lib.plots.files import save_figure
from evil_lib.reports.statistics import MEANS
from evil_lib.reports.tables import pictures
from evil_lib.studies import comparison, papers, rebalancing, regimes
from evil_lib.studies.claims import evil
from evil_lib.studies.claims.listing import verdicts
from evil_lib.studies.claims.theory import MAJORITY, SIGMAS
from evil_lib.studies.counterparts import counterparts
from evil_lib.studies.papers import BACKGROUNDS, ROTATED, tuned, watched, with_spectrum
from evil_lib.studies.records import Cell, Record, Records

PROFILE = "laptop"
Plot = Callable[[pd.DataFrame], Figure]
Rows = list[dict[str, Any]]


def scores(record: Record) -> Rows:
    return [{name: record[name] for name in MEANS}]


def history(record: Record) -> Rows:
    return record["history"]


def spectrum(record: Record) -> Rows:
    rows: Rows = []
    for over, found in record["spectrum"].items():
        rows += [
            {"over": over, "rank": rank, "eigenvalue": value}
            for rank, value in enumerate(found["top"], start=1)
        ]
        rows += [
            {"over": over, "eigenvalue": at, "density": value}
            for at, value in zip(found["eigenvalue"], found["density"], strict=True)
        ]
    return rows


class Drawing(NamedTuple):
    name: str
    study: str  # that makes its records
    runs: Mapping[str, Sequence[Cell]]  # by their label in the figure
    plot: Plot = plots.comparison
    rows: Callable[[Record], Rows] = scores


def drawings(records: Records) -> Iterator[Drawing]:
    def compared(*methods: str) -> dict[str, Sequence[Cell]]:
        return {method: tuned(ROTATED, method, records) for method in methods}

    def probed(setting: str, probe: str, *methods: str) -> dict[str, Sequence[Cell]]:
        return {method: watched(setting, method, probe, records) for method in methods}

    yield Drawing(
        "methods_comparison",
        "comparison",
        {
            name: comparison.tuned(comparison.TUNED_ON, name, records)
            for name in comparison.COMPARED[comparison.TUNED_ON]
        },
    )
    for name, setting in {"strong": rebalancing.STRONG, "extreme": rebalancing.EXTREME}.items():
        rows = {method: (setting, method) for method in ("erm", "jtt", "lff", "rebalance")}
        rows["unbiased data"] = "digit unbiased", "erm"
        runs = {
            label: rebalancing.runs_of(*row, rebalancing.FEWER_SEEDS, records) for label, row in rows.items()
        }
        yield Drawing(f"rebalance_{name}_bias", "rebalance", runs)

    yield Drawing(
        "evil_fig1_gradient_variance",
        "E4",
        probed(ROTATED, "gradient-variance", *evil.MASKS),
        plots.gradient_variance,
        history,
    )
    levels = {
        f"evil, {share}%": papers.at_sparsity(ROTATED, "evil", share, records) for share in papers.SPARSITIES
    }
    yield Drawing("evil_table2_sparsity", "E8", compared("erm") | levels)
    yield Drawing("evil_fig3a_recall", "E9", evil.at_papers_alpha(records))
    yield Drawing(
        "evil_fig3b_first_mask",
        "E10",
        {name: papers.from_first_mask(name, records) for name in evil.FIRST_MASKS},
    )
    yield Drawing("evil_fig4_schedule", "E11", evil.scheduled(records))
    yield Drawing(
        "evil_fig5_sharpness",
        "E12",
        probed(ROTATED, "sharpness", "sam", "evil+sam"),
        plots.sharpness,
        history,
    )
    for number, methods in {
        6: ("erm", "evil", "random-mask"),
        9: ("sam", "evil+sam"),
        10: ("rex", "evil+rex"),
    }.items():
        runs = {method: with_spectrum(method, records) for method in methods}
        yield Drawing(f"evil_fig{number}_hessian_{methods[0]}", "E13", runs, plots.hessian, spectrum)
    pairs = (each for method in evil.FURTHER_OBJECTIVES for each in (method, evil.under_evil(method)))
    yield Drawing("evil_fig8_objectives", "E14", compared(*pairs))
    yield Drawing("sfp_fig2_threshold", "S4", probed(BACKGROUNDS, "losses", "sfp"), plots.threshold, history)
    yield Drawing(
        "sfp_fig4_losses", "S5", probed(BACKGROUNDS, "losses", "gated", "sfp"), plots.group_losses, history
    )


def computed() -> Iterator[tuple[str, Plot, pd.DataFrame, str]]:
    errors = theory.proposition_errors(np.arange(1, 20) / 20)
    yield (
        "evil_proposition1",
        plots.proposition,
        errors,
        "Simulated: 10 invariant and 100 spurious features, q = 0.5.",
    )
    simulations = {
        6: theory.learning_speeds([0.5, 0.6, 0.7, 0.8, 0.9, 0.95], SIGMAS),
        7: theory.loss_gaps(MAJORITY, SIGMAS),
        12: theory.truncation_ratios(MAJORITY, SIGMAS),
    }
    linear = pd.concat(simulations, names=["equation"]).reset_index("equation").reset_index(drop=True)
    yield (
        "sfp_linear_model",
        plots.linear_model,
        linear,
        "Simulated: 80% ID samples in Eq. 7 and 12; 3 seeds.",
    )
    few = {
        "objects": "stand-in",
        "image_size": 32,
        "train_per_class": 12,
        "validation_per_class": 2,
        "test_per_class": 3,
    }
    samples: dict[str, dict[str, Any]] = {
        "full-colored-mnist": {"digits": "sample"},
        "colored-object": few,
        "scene-object": few,
    }
    shown = pd.concat(
        pictures(data_prep.load(name, **options)).assign(dataset=name.replace("-", "-\n", 1))
        for name, options in samples.items()
    )
    yield (
        "sfp_fig3_datasets",
        plots.datasets,
        shown,
        "Data: the 5,000-digit MNIST sample, and drawn stand-ins for COCO and Places365.",
    )


def table_of(drawing: Drawing, records: Records) -> tuple[pd.DataFrame, str] | None:
    """What it plots, and a note of its scale. None if a record is missing."""
    wanted = [(label, run) for label, runs in drawing.runs.items() for run in runs]
    found = [(label, record) for label, run in wanted if (record := records.get(run))]
    if len(found) < len(wanted):
        return None
    table = pd.DataFrame(
        {"method": label, "seed": record["config"]["seed"], **row}
        for label, record in found
        for row in drawing.rows(record)
    )
    config, data = (found[0][1][key] for key in ("config", "data"))
    scale = (
        f"{config['network']}; {config['steps']:,} steps; selection: last step; seeds: {table.seed.nunique()}"
    )
    return table, f"Data: {config['dataset']} from the {data['source']}. {data['recipe']}\n{scale}."


def all_cases(records: Records) -> tuple[pd.DataFrame, str]:
    rows = (
        {"claim": claim["id"], "overall": claim["verdict"], **case}
        for claim in verdicts(records)
        for case in claim["cases"] or [{"verdict": claim["verdict"]}]
    )
    return pd.DataFrame(
        rows
    ), "E is EVIL and S is SFP. Each verdict is about its own scale, which `evil claims` gives."


def all_gains(records: Records) -> tuple[pd.DataFrame, str] | None:
    table = regimes.confirmed_gains(records)
    note = (
        "Means of two paired seeds on development data; rotated digits are tested on 0°.\n"
        "A row changes this: all of MNIST, bias 1.0 and 0.9, small-cnn of width 16, 1,000 steps of Adam."
    )
    return (table, note) if len(table) else None


class Shipped(NamedTuple):
    study: str  # that makes its records
    plot: Plot
    table: Callable[[], tuple[pd.DataFrame, str] | None]


def shipped(records: Records) -> dict[str, Shipped]:
    return {
        "verdicts": Shipped("claims", findings.verdicts, partial(all_cases, records)),
        "gain_map": Shipped("map", findings.gain_map, partial(all_gains, records)),
    } | {
        each.name: Shipped(each.study, each.plot, partial(table_of, each, records))
        for each in drawings(records)
    }


def redraw(records: Records, out: Path) -> None:
    def draw(name: str, plot: Plot, table: pd.DataFrame, note: str) -> None:
        save_figure(out, name, plot(table), table, PROFILE, note)
        print(out / f"{name}.png", flush=True)

    for figure in computed():
        draw(*figure)
    for name, (study, plot, table) in shipped(records).items():
        if found := table():
            draw(name, plot, *found)
        else:
            print(f"{name} is not run. It needs: evil study {study} --out DIR")
    write_atomically(out / "tables.md", counterparts(records).encode())
    print(out / "tables.md")
