"""The studies' records as the Markdown tables of the docs and the lessons."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from statistics import stdev
from typing import Any

from evil_lib.runs.run import absent_classes, accuracy_of, has_uneven_classes, listed
from evil_lib.runs.spec import RunSpec
from evil_lib.runs.store import Record
from evil_lib.studies import comparison as compared
from evil_lib.studies import rebalancing
from evil_lib.studies.rebalancing import EXTREME, MILD, STRONG, runs_of
from evil_lib.studies.records import Records
from evil_lib.studies.settings import TUNING, find_setting
from evil_lib.studies.tuning import Search
from evil_lib.tables.formats import NOT_RUN, markdown

Rows = Iterable[Sequence[object]]
Table = Callable[[Records], str]
TABLES: dict[str, Table] = {}  # by the name that the docs and the lessons ask for
COUNTS = "Counts of images, with the widest 95% interval that they give one run"
# The accuracies that have a count of images, each with the words for those images.
COUNTED = {"validation": "in validation", "test": "in the test", "worst_group": "in the worst group"}


def table(*header: str) -> Callable[[Callable[[Records], Rows]], Table]:
    """Makes a function that gives rows into a table, and lists it under the function's name."""

    def register(rows: Callable[[Records], Rows]) -> Table:
        name = rows.__name__.replace("_", "-")
        return TABLES.setdefault(name, lambda records: with_counts(header, rows(records), records))

    return register


def with_counts(header: Sequence[str], rows: Rows, records: Records) -> str:
    """Markdown, with a line on the images behind its accuracies. `rows` must be a generator."""
    records.printed.clear()
    text = markdown(header, rows)
    found: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record, measure in records.printed:
        if (name := measure.removeprefix("balanced_").removesuffix("_accuracy")) in COUNTED:
            found[find_setting(record["setting"]).dataset][name].append(record)
    counts = "; ".join(
        f"`{dataset}` has {' and '.join(_count(name, each[name]) for name in COUNTED if name in each)}"
        for dataset, each in found.items()
    )
    return f"{text}\n\n{COUNTS}: {counts}." if counts else text


def _count(name: str, members: Sequence[Record]) -> str:
    """Such as "1,336 to 3,144 in the test (±2.7)"."""
    found = (accuracy_of(record, name) for record in members if f"{name}_accuracy" in record)
    if not (counted := [each for each in found if not math.isnan(each.images)]):
        return f"an unrecorded number {COUNTED[name]}"
    sizes = dict.fromkeys(f"{pick(each.images for each in counted):,}" for pick in (min, max))
    notes = [
        f"±{100 * max(max(each.high - each.accuracy, each.accuracy - each.low) for each in counted):.1f}"
    ]
    if name == "test" and any(each.get("uneven_classes") or has_uneven_classes(each) for each in members):
        notes.append("uneven classes")
    if name == "test" and (absent := sorted({each for record in members for each in absent_classes(record)})):
        notes.append(f"none of {listed(absent)}")
    return f"{' to '.join(sizes)} {COUNTED[name]} ({', '.join(notes)})"


def spread(records: Records, runs: Sequence[RunSpec], measure: str = "test_accuracy") -> str | None:
    values = list(records.by_seed(runs, measure).values())
    return f"{records.percent(runs, measure):.1f} ± {100 * stdev(values):.1f}" if len(values) > 1 else None


def spelt(options: Mapping[str, Any]) -> str:
    words = (
        f"{name}={value if isinstance(value, str | bool) else format(value, 'g')}"
        for name, value in options.items()
    )
    return f"`{' '.join(words).lower()}`" if options else "defaults"


def searched(records: Records, searches: Iterable[Search], marked: bool = True) -> Rows:
    for search in searches:
        results, best = [], marked and search.best(records)
        records.printed += [(record, search.measure) for record in records.of(search.runs())]
        for candidate, score in zip(search.candidates, search.scores(records), strict=True):
            result = f"{spelt(candidate)}: {NOT_RUN if score is None else format(100 * score, '.1f')}"
            results.append(f"**{result}**" if score and candidate == best else result)
        yield search.setting.removesuffix(TUNING), f"`{search.method}`", "; ".join(results)


@table("Test accuracy (%)", "ERM", "SFP", "`rebalance`", "Unbiased data")
def headline(records: Records) -> Rows:
    for label, setting in {
        "Coloured background, bias 0.8 and 0.6 (SFP's setting)": MILD,
        "Coloured digit, bias 1.0 and 0.9": STRONG,
        "Coloured digit, bias 0.99": EXTREME,
    }.items():
        runs = [compared.tuned(setting, method, records) for method in ("erm", "sfp", "rebalance")]
        seeds, unbiased = rebalancing.COMPARED[setting]
        ceiling = runs_of(unbiased or setting, "erm", records, seeds)
        yield label, *(records.percent(each) for each in (*runs, ceiling))


@table("Data", "Method", "Density", "Test (%) ± sd", "Worst group (%)", "Gain over ERM [95% interval]")
def comparison(records: Records) -> Rows:
    for setting, methods in compared.COMPARED.items():
        for method in methods:
            runs, erm = (compared.tuned(setting, each, records) for each in (method, "erm"))
            density, worst = (records.percent(runs, name) for name in ("density", "worst_group_accuracy"))
            share = None if density is None else f"{density / 100:.2f}"
            gained = "" if method == "erm" else records.gain(runs, erm)
            yield setting, f"`{method}`", share, spread(records, runs), worst, gained


@table("Method", "Balanced validation accuracy (%)")
def tuning(records: Records) -> Rows:
    return (row[1:] for row in searched(records, compared.SEARCHES.values()))


@table("Data", "Seeds", "ERM", "`rebalance`", "Gain [95% interval]", "Unbiased data", "Gap closed")
def rebalance(records: Records) -> Rows:
    for setting, (seeds, unbiased) in rebalancing.COMPARED.items():
        erm, ours = (runs_of(setting, method, records, seeds) for method in ("erm", "rebalance"))
        top = runs_of(unbiased or setting, "erm", records, seeds)
        gained, gap = records.gain(ours, erm), records.gain(top, erm)
        closed = unbiased and gained and gap and f"{gained.mean / gap.mean:.0%}"
        ceiling = (spread(records, top), closed) if unbiased else ("", "")
        yield setting, len(seeds), spread(records, erm), spread(records, ours), gained, *ceiling


@table("Data", "Method", "Test (%) ± sd", "Gain over ERM [95% interval]", "Precision (%)", "Recall (%)")
def rebalance_baselines(records: Records) -> Rows:
    for setting, method in product((STRONG, EXTREME), ("jtt", "lff", "rebalance")):
        runs, erm = (runs_of(setting, each, records) for each in (method, "erm"))
        flags = ("" if method == "lff" else records.percent(runs, name) for name in ("precision", "recall"))
        yield setting, f"`{method}`", spread(records, runs), records.gain(runs, erm), *flags


@table("Method", "Given domains", "Inferred domains", "Inferred less given", "Less ERM on the inferred")
def inferred_domains(records: Records) -> Rows:
    inferred = rebalancing.on_inferred_domains(records)
    for name, runs in inferred.items():
        method = name.removesuffix("inferred-domains").rstrip("+") or "erm"
        given = compared.tuned(STRONG, method, records, rebalancing.FEWER_SEEDS)
        over_erm = "" if method == "erm" else records.gain(runs, inferred["inferred-domains"])
        scores = spread(records, given), spread(records, runs)
        yield f"`{method}`", *scores, records.gain(runs, given), over_erm


@table("Data", "Seeds", "ERM", "`rebalance`", "Gain [95% interval]", "Flagged (%)")
def rebalance_photographs(records: Records) -> Rows:
    for setting, seeds in rebalancing.PHOTOGRAPHS.items():
        erm, ours = (runs_of(setting, method, records, seeds) for method in ("erm", "rebalance"))
        measures = spread(records, erm), spread(records, ours), records.gain(ours, erm)
        yield setting, len(seeds), *measures, records.percent(ours, "flagged_share")


@table("Data", "Method", "Accuracy (%)")
def rebalance_tuning(records: Records) -> Rows:
    return searched(records, rebalancing.searches(records))


@table("Data", "Method", "Accuracy (%)")
def rebalance_designs(records: Records) -> Rows:
    return searched(records, rebalancing.DESIGNS, marked=False)
