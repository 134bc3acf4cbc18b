"""The studies' records as the Markdown tables of the docs and the lessons."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import stdev
from typing import Any

from evil_lib.studies import comparison as compared
from evil_lib.studies import rebalancing
from evil_lib.studies.effects import by_seed, gain, percent
from evil_lib.studies.records import Cell, Records
from evil_lib.studies.settings import TUNING
from evil_lib.studies.tuning import Search

NOT_RUN = "not run"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return NOT_RUN if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)

    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in (header, ["---"] * len(header), *rows))


def spread(records: Records, runs: Sequence[Cell]) -> str | None:
    values = list(by_seed(records, runs).values())
    return f"{percent(records, runs):.1f} ± {100 * stdev(values):.1f}" if len(values) > 1 else None


def share(records: Records, runs: Sequence[Cell], measure: str) -> str | None:
    value = percent(records, runs, measure)
    return None if value is None else f"{value / 100:.2f}"


def spelt(options: Mapping[str, Any]) -> str:
    words = (
        f"{name}={value if isinstance(value, str | bool) else format(value, 'g')}"
        for name, value in options.items()
    )
    return f"`{' '.join(words).lower()}`" if options else "defaults"


def searched(records: Records, searches: Iterable[Search], marked: bool = True) -> Iterator[list[object]]:
    for search in searches:
        results = []
        for candidate, score in zip(search.candidates, search.scores(records), strict=True):
            result = f"{spelt(candidate)}: {NOT_RUN if score is None else format(100 * score, '.1f')}"
            results.append(
                f"**{result}**" if marked and score and candidate == search.best(records) else result
            )
        yield [search.setting.removesuffix(TUNING), f"`{search.method}`", "; ".join(results)]


def headline(records: Records) -> str:
    settings = {
        "Coloured background, bias 0.8 and 0.6 (SFP's setting)": rebalancing.MILD,
        "Coloured digit, bias 1.0 and 0.9": rebalancing.STRONG,
        "Coloured digit, bias 0.99": rebalancing.EXTREME,
    }
    rows = []
    for label, setting in settings.items():
        runs = [compared.tuned(setting, method, records) for method in ("erm", "evil", "sfp", "rebalance")]
        seeds, unbiased = rebalancing.COMPARED.get(setting, (range(0), None))
        ceiling = percent(records, rebalancing.runs_of(unbiased, "erm", seeds, records)) if unbiased else ""
        rows.append([label, *(percent(records, each) for each in runs), ceiling])
    return markdown(["Test accuracy (%)", "ERM", "EVIL", "SFP", "`rebalance`", "Unbiased data"], rows)


def comparison(records: Records) -> str:
    rows = []
    for setting, methods in compared.COMPARED.items():
        for method in methods:
            runs, erm = (compared.tuned(setting, each, records) for each in (method, "erm"))
            measures = (
                share(records, runs, "density"),
                spread(records, runs),
                percent(records, runs, "worst_group_accuracy"),
            )
            rows.append(
                [setting, f"`{method}`", *measures, "" if method == "erm" else gain(records, runs, erm)]
            )
    return markdown(
        ["Data", "Method", "Density", "Test (%) ± sd", "Worst group (%)", "Gain over ERM [95% interval]"],
        rows,
    )


def tuning(records: Records) -> str:
    rows = (row[1:] for row in searched(records, compared.SEARCHES.values()))
    return markdown(["Method", "Balanced validation accuracy (%)"], rows)


def rebalance(records: Records) -> str:
    rows = []
    for setting, (seeds, unbiased) in rebalancing.COMPARED.items():
        erm, ours = (rebalancing.runs_of(setting, method, seeds, records) for method in ("erm", "rebalance"))
        gained, ceiling = gain(records, ours, erm), ["", ""]
        if unbiased:
            top = rebalancing.runs_of(unbiased, "erm", seeds, records)
            gap = gain(records, top, erm)
            ceiling = [
                spread(records, top) or NOT_RUN,
                f"{gained.mean / gap.mean:.0%}" if gained and gap else NOT_RUN,
            ]
        rows.append([setting, len(seeds), spread(records, erm), spread(records, ours), gained, *ceiling])
    return markdown(
        ["Data", "Seeds", "ERM", "`rebalance`", "Gain [95% interval]", "Unbiased data", "Gap closed"], rows
    )


def rebalance_baselines(records: Records) -> str:
    rows = []
    for setting in (rebalancing.STRONG, rebalancing.EXTREME):
        erm = rebalancing.runs_of(setting, "erm", rebalancing.FEWER_SEEDS, records)
        for method in ("jtt", "lff", "rebalance"):
            runs = rebalancing.runs_of(setting, method, rebalancing.FEWER_SEEDS, records)
            flags = [
                "" if method == "lff" else percent(records, runs, name) for name in ("precision", "recall")
            ]
            rows.append([setting, f"`{method}`", spread(records, runs), gain(records, runs, erm), *flags])
    return markdown(
        ["Data", "Method", "Test (%) ± sd", "Gain over ERM [95% interval]", "Precision (%)", "Recall (%)"],
        rows,
    )


def inferred_domains(records: Records) -> str:
    rows, inferred = [], rebalancing.on_inferred_domains(records)
    for name, runs in inferred.items():
        method = name.removesuffix("inferred-domains").rstrip("+") or "erm"
        given = compared.tuned(rebalancing.STRONG, method, records, rebalancing.FEWER_SEEDS)
        over_erm = "" if method == "erm" else gain(records, runs, inferred["inferred-domains"])
        rows.append(
            [
                f"`{method}`",
                spread(records, given),
                spread(records, runs),
                gain(records, runs, given),
                over_erm,
            ]
        )
    return markdown(
        ["Method", "Given domains", "Inferred domains", "Inferred less given", "Less ERM on the inferred"],
        rows,
    )


def rebalance_photographs(records: Records) -> str:
    rows = []
    for setting, seeds in rebalancing.PHOTOGRAPHS.items():
        erm, ours = (rebalancing.runs_of(setting, method, seeds, records) for method in ("erm", "rebalance"))
        measures = spread(records, erm), spread(records, ours), gain(records, ours, erm)
        rows.append([setting, len(seeds), *measures, percent(records, ours, "flagged_share")])
    return markdown(["Data", "Seeds", "ERM", "`rebalance`", "Gain [95% interval]", "Flagged (%)"], rows)


def rebalance_tuning(records: Records) -> str:
    return markdown(["Data", "Method", "Accuracy (%)"], searched(records, rebalancing.searches(records)))


def rebalance_designs(records: Records) -> str:
    return markdown(["Data", "Method", "Accuracy (%)"], searched(records, rebalancing.DESIGNS, marked=False))
