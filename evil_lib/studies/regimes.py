"""Where the methods work: a map of gain over ERM on development data, and a fresh test of each win."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from evil_lib.runs.config import option_names
from evil_lib.runs.spec import RunSpec
from evil_lib.studies import papers
from evil_lib.studies.records import Records, over_seeds
from evil_lib.studies.settings import REGIMES, TUNING
from evil_lib.studies.tables import Rows, spelt, spread, table
from evil_lib.studies.tuning import Search
from evil_lib.tables.comparison import differences

METHODS = ("evil", "evil-released", "sfp", "sfp-released")
SCREENING_SEEDS = (100, 101)
LEAST_WIN = 0.5  # points, with each of those seeds
CONTROLS = {
    "evil": ("magnitude-mask", "evil-random-recall"),
    "evil-released": ("magnitude-mask",),
    "sfp": ("gated", "sfp-no-penalty", "sfp-all-samples"),
    "sfp-released": ("gated", "sfp-released-all-samples"),
}


def usual_options(regime: str, method: str, records: Records) -> dict[str, Any]:
    """What was tuned on the regime's benchmark. Another optimiser or network may bring its own rate."""
    own = {name: value for name, value in REGIMES[regime].options.items() if name == "lr"}
    return papers.best_options(regime, method, records) | own


def screened(regime: str, method: str, records: Records) -> list[RunSpec]:
    return over_seeds(regime + TUNING, method, SCREENING_SEEDS, **usual_options(regime, method, records))


def gains(records: Records) -> pd.DataFrame:
    """In points: one row for each regime, method and seed that has been run."""
    rows = []
    for regime in REGIMES:
        erm = records.by_seed(screened(regime, "erm", records))
        for method in METHODS:
            gained = differences(records.by_seed(screened(regime, method, records)), erm)
            win = sum(100 * each >= LEAST_WIN for each in gained.values()) == len(SCREENING_SEEDS)
            rows += [(regime, method, seed, 100 * erm[seed], 100 * gained[seed], win) for seed in gained]
    return pd.DataFrame(rows, columns=["regime", "method", "seed", "erm", "gain", "win"])


def wins(records: Records) -> list[tuple[str, str]]:
    return list(dict.fromkeys((row.regime, row.method) for row in gains(records).itertuples() if row.win))


def retuning(regime: str, method: str, records: Records) -> Search:
    """A win may only show that ERM's options do not suit the regime. So both get the usual remedies."""
    usual = usual_options(regime, method, records)
    rates = ({"lr": round(usual["lr"] * factor, 6)} for factor in (0.3, 3))
    remedies = [{}, *rates, {"weight_decay": 0.003}, {"selection": "validation"}]
    return Search(regime + TUNING, method, [usual | remedy for remedy in remedies])


def confirming(regime: str, method: str, records: Records) -> list[RunSpec]:
    return over_seeds(regime, method, papers.SEEDS, **retuning(regime, method, records).best(records))


def confirmed_wins(records: Records) -> list[tuple[str, str]]:
    def held(regime: str, method: str) -> bool:
        effect = records.gain(*(confirming(regime, each, records) for each in (method, "erm")))
        return bool(effect and effect.seeds == len(papers.SEEDS) and effect.low > 0)

    return [win for win in wins(records) if held(*win)]


def controls(regime: str, method: str, records: Records) -> Iterator[list[RunSpec]]:
    """Each has the winner's options, less those of the ingredient that it lacks."""
    best = retuning(regime, method, records).best(records)
    for control in CONTROLS[method]:
        options = {name: value for name, value in best.items() if name in option_names(control)}
        yield over_seeds(regime, control, papers.SEEDS, **options)


def study(records: Records) -> Iterator[list[RunSpec]]:
    for benchmark in (papers.DIGITS, papers.ROTATED):
        yield from papers.tuning_stages(benchmark, METHODS, records)
    yield [
        run for regime in REGIMES for method in ("erm", *METHODS) for run in screened(regime, method, records)
    ]
    pairs = [(regime, each) for regime, method in wins(records) for each in ("erm", method)]
    yield [run for pair in pairs for run in retuning(*pair, records).runs()]
    yield [run for pair in pairs for run in confirming(*pair, records)]
    yield [run for win in confirmed_wins(records) for runs in controls(*win, records) for run in runs]


def confirmed_gains(records: Records) -> pd.DataFrame:
    found, confirmed = gains(records), confirmed_wins(records)
    return found.assign(confirmed=[(row.regime, row.method) in confirmed for row in found.itertuples()])


@table("Regime", "Method", "Gain on the map", "ERM (%)", "The method (%)", "Gain [95% interval]")
def confirmations(records: Records) -> Rows:
    def with_remedy(regime: str, method: str) -> str | None:
        best, usual = retuning(regime, method, records).best(records), usual_options(regime, method, records)
        changed = {name: value for name, value in best.items() if usual.get(name) != value}
        score = spread(records, confirming(regime, method, records))
        return f"{score}, {spelt(changed)}" if score and changed else score

    on_map = gains(records).groupby(["regime", "method"]).gain.mean()
    for regime, method in wins(records):
        effect = records.gain(*(confirming(regime, each, records) for each in (method, "erm")))
        verdict = f"**{effect}**" if effect and effect.low > 0 else effect
        scores = with_remedy(regime, "erm"), with_remedy(regime, method)
        yield regime, f"`{method}`", f"{on_map[regime, method]:+.1f}", *scores, verdict


@table("Regime", "Control", "Test (%)", "Its gain over ERM", "The method's gain over it")
def win_controls(records: Records) -> Rows:
    for regime, method in confirmed_wins(records):
        erm, ours = (confirming(regime, each, records) for each in ("erm", method))
        for runs in controls(regime, method, records):
            effects = records.gain(runs, erm), records.gain(ours, runs)
            yield regime, f"`{runs[0].method}`", spread(records, runs), *effects
