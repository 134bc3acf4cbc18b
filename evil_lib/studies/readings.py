"""Other readings and settings of both methods, on the small network and each paper's own kind of data."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from evil_lib.runs.spec import RunSpec
from evil_lib.studies import papers
from evil_lib.studies.records import Records, over_seeds
from evil_lib.studies.tuning import Search

FRESH_SEEDS = range(5, 10)
EXTREME = f"{papers.DIGITS}, bias 0.99"
ALIGNED_SHARES = {papers.BACKGROUNDS: 0.73, papers.DIGITS: 0.955, EXTREME: 0.99}
PAPERS_RATE: dict[str, Any] = {"lr": 0.001, "schedule": "constant"}
PAPERS_SWAPS: dict[str, Any] = {"alpha": 0.2, "swap_period": 300}


class Reading(NamedTuple):
    setting: str
    method: str
    changes: dict[str, Any]  # to the options that were tuned there

    def runs(self, records: Records, seeds: range = papers.SEEDS) -> list[RunSpec]:
        return papers.tuned(self.setting, self.method, records, seeds, **self.changes)


def of_evil(setting: str) -> Iterator[Reading]:
    yield Reading(setting, "evil-released", {"sparsity": 0.4, "alpha": 0.2})
    yield Reading(setting, "evil", PAPERS_SWAPS)
    yield Reading(setting, "evil", PAPERS_SWAPS | PAPERS_RATE)
    for change in ({"ranking": "global"}, {"reject": "sensitivity"}, {"reject": "magnitude"}):
        yield Reading(setting, "evil", PAPERS_SWAPS | change)


def of_sfp(setting: str) -> Iterator[Reading]:
    share = {"prior": ALIGNED_SHARES[setting]}
    yield Reading(setting, "sfp-released", {"gate_weight": 5.0})
    yield Reading(setting, "sfp", share)
    yield Reading(setting, "sfp-svd", share)
    for change in ({"eta_rule": "2e"}, {"bound": "eq10"}, {"bound": "eq11"}):
        yield Reading(setting, "sfp", share | change)


READINGS = [*of_evil(papers.ROTATED), *(each for setting in ALIGNED_SHARES for each in of_sfp(setting))]


def retuning(setting: str, records: Records) -> Search:
    """ERM gets as many further trials as a method has readings."""
    usual = papers.best_options(setting, "erm", records)
    decays: tuple[dict[str, float], ...] = ({}, {"weight_decay": 1e-4}, {"weight_decay": 1e-3})
    candidates = [usual | rate | decay for rate, decay in product(({}, PAPERS_RATE), decays)]
    return Search(setting, "erm", candidates, measure="balanced_validation_accuracy")


def playoff(setting: str, records: Records) -> Search:
    """One seed may favour a worse ERM by chance, so its choice must also beat the usual one over five."""
    search = retuning(setting, records)
    return search._replace(candidates=[search.candidates[0], search.best(records)], seeds=papers.SEEDS)


def baseline(setting: str, records: Records, seeds: range = papers.SEEDS) -> list[RunSpec]:
    return over_seeds(setting, "erm", seeds, **playoff(setting, records).best(records))


def wins(records: Records) -> list[Reading]:
    gains = (records.gain(each.runs(records), baseline(each.setting, records)) for each in READINGS)
    return [reading for reading, gain in zip(READINGS, gains, strict=True) if gain and gain.low > 0]


def study(records: Records) -> Iterator[list[RunSpec]]:
    settings = dict.fromkeys(each.setting for each in READINGS)
    for setting in settings:
        methods = {each.method for each in READINGS if each.setting == setting}
        yield from papers.tuning_stages(setting, methods, records)
    trials = (run for setting in settings for run in retuning(setting, records).runs())
    yield [*trials, *(run for each in READINGS for run in each.runs(records))]
    yield [run for setting in settings for run in playoff(setting, records).runs()]
    yield [
        run
        for win in wins(records)
        for run in (*win.runs(records, FRESH_SEEDS), *baseline(win.setting, records, FRESH_SEEDS))
    ]
