"""The tables of the methods' further readings, of PACS, and of the papers' own scale."""

from collections.abc import Iterator, Sequence
from typing import Any

from evil_lib.runs.config import Config
from evil_lib.runs.spec import RunSpec
from evil_lib.studies import comparison, full_scale, pacs, papers, readings
from evil_lib.studies.published import EVIL_COLUMNS, SFP_COLUMNS, published
from evil_lib.studies.rebalancing import MILD
from evil_lib.studies.records import Records
from evil_lib.studies.settings import FULL_BACKGROUNDS, PACS_50, PACS_DOMAINS, SMALL_COUNTERPARTS, folds_of
from evil_lib.studies.tables import Rows, Table, searched, spelt, spread, table

GAIN = "Gain over ERM [95% interval]"
PAPERS_ROW = {"evil-released": "evil", "sfp-released": "sfp", full_scale.MOD: "mrm"}


def named(method: str) -> str:
    return method if method == pacs.VARIANT else f"`{method}`"


def defaults_of(method: str) -> dict[str, Any]:
    return Config.resolve(method, {}).flat()


def by_fold(records: Records, runs: Sequence[RunSpec], folds: Sequence[str]) -> list[float | None]:
    """The mean test accuracy with each domain left out, and the average of those."""
    means = [records.percent(run for run in runs if run.dataset == fold) for fold in folds]
    return [*means, None if records.lacks(runs) else records.percent(runs)]


@table("Data", "Method", "Its options", "Weights kept (%)", "ERM (%)", "The method (%)", GAIN)
def own_ground(records: Records) -> Rows:
    """Each method with its own defaults, and EVIL also as it was tuned. The learning rate is ERM's best."""
    erm, evil = (papers.tuned(papers.ROTATED, each, records) for each in ("erm", "evil"))
    usual = papers.tuned(papers.ROTATED, "evil", records, alpha=defaults_of("evil")["alpha"])
    sfp, erm_on_colours = (comparison.tuned(MILD, each, records) for each in ("sfp", "erm"))
    for label, runs, baseline in (
        ("Digits at six angles", usual, erm),
        ("Digits at six angles", evil, erm),
        ("Digits on coloured backgrounds", sfp, erm_on_colours),
    ):
        method, given, defaults = runs[0].method, runs[0].options, defaults_of(runs[0].method)
        own = {k: v for k, v in given.items() if k not in baseline[0].options and v != defaults[k]}
        scores = records.percent(runs, "density"), records.percent(baseline), records.percent(runs)
        options = f"tuned: {spelt(own)}" if own else "defaults"
        yield label, method.upper(), options, *scores, records.gain(runs, baseline)


@table("Data", "Method", "Options", "Test (%) ± sd", GAIN)
def further_readings(records: Records) -> Rows:
    for setting in dict.fromkeys(each.setting for each in readings.READINGS):
        erm = readings.baseline(setting, records)
        fresh = readings.baseline(setting, records, readings.FRESH_SEEDS)
        options = spelt(readings.playoff(setting, records).best(records))
        yield setting, "`erm`", options, spread(records, erm), ""
        for reading in (each for each in readings.READINGS if each.setting == setting):
            runs = reading.runs(records)
            gain = records.gain(runs, erm)
            again = records.gain(reading.runs(records, readings.FRESH_SEEDS), fresh)
            gains = f"{gain}; on fresh seeds, {again}" if again else gain
            yield "", named(reading.method), spelt(reading.changes), spread(records, runs), gains


@table("Test accuracy (%)", *PACS_DOMAINS, "Average", GAIN)
def pacs_resnet18(records: Records) -> Rows:
    for name, runs in pacs.compared(records).items():
        gain = "" if name == "erm" else records.gain(runs, pacs.runs("erm", records))
        yield named(name), *by_fold(records, runs, folds_of(pacs.PACS_18)), gain


@table("Method", "Test (%) ± sd", GAIN, "EVIL's gain over it")
def pacs_controls(records: Records) -> Rows:
    erm, evil = (pacs.analysed(name, records) for name in ("erm", "evil"))
    others = ("magnitude-mask", "random-mask", "mrm", "sparseirm", "sam", "evil+sam")
    for name in ("erm", "evil", *pacs.CONTROLS, *others):
        if not records.lacks(runs := pacs.analysed(name, records)):
            gains = ("" if a == b else records.gain(a, b) for a, b in ((runs, erm), (evil, runs)))
            yield named(name), spread(records, runs), *gains


@table("Method", "Steps", "Validation (%)", "Test (%)")
def pacs_lengths(records: Records) -> Rows:
    for name, lengths in pacs.LENGTHS.items():
        for runs in (pacs.lengthened(name, times, records) for times in lengths):
            for record in records.of(runs):
                scores = (records.percent(runs, f"{part}_accuracy") for part in ("validation", "test"))
                yield named(name), f"{record['config']['steps']:,}", *scores


@table("Method", "Validation accuracy (%)")
def pacs_tuning(records: Records) -> Rows:
    for name in pacs.TUNED:
        method, _ = pacs.chosen(name, records)
        for search in pacs.searches(name, records):
            ((*_, trials),) = searched(records, [search], marked=search.method == method)
            yield f"{name}: `{search.method}`" if name == pacs.VARIANT else named(name), trials


@table("Steps between swaps", "Validation accuracy (%)")
def pretrained_period(records: Records) -> Rows:
    for run in pacs.PERIODS.runs():
        yield run.options["swap_period"], records.percent([run], pacs.PERIODS.measure)


@table("Test accuracy (%)", *PACS_DOMAINS, "Average")
def pacs_resnet50(records: Records) -> Rows:
    for method in ("erm", "evil", "evil-released"):
        (runs,) = full_scale.finished(PACS_50, [method], records)
        if runs:
            yield named(method), *by_fold(records, runs, folds_of(PACS_50))


@table("Data", "Method", "Runs", "Test (%)", "The paper's", GAIN, "The paper's gain")
def papers_scale(records: Records) -> Rows:
    for benchmark in (PACS_50, FULL_BACKGROUNDS, *full_scale.EVIL_BENCHMARKS[1:]):
        sfp, small = benchmark == FULL_BACKGROUNDS, SMALL_COUNTERPARTS[benchmark]
        theirs = (
            published("SFP Table 1")[SFP_COLUMNS[small]]
            if sfp
            else published("EVIL Table 1")[EVIL_COLUMNS[small]]
        )
        for method in full_scale.SFP_METHODS if sfp else ("erm", "evil", "evil-released"):
            runs, erm = full_scale.finished(benchmark, (method, "erm"), records)
            if runs:
                printed = theirs[PAPERS_ROW.get(method, method)]
                gains = (
                    ("", "")
                    if method == "erm"
                    else (records.gain(runs, erm), f"{printed - theirs['erm']:+.1f}")
                )
                yield benchmark, named(method), len(runs), records.percent(runs), printed, *gains


def with_records(records: Records) -> Iterator[tuple[str, Table]]:
    """The larger scales' tables, with their titles, as far as they have been run."""
    if records.of(next(full_scale.study(records))):
        yield from (("At the papers' scale", papers_scale), (PACS_50, pacs_resnet50))
    if records.of(pacs.RATES.runs()):
        yield f"{pacs.PACS_18}: the trials", pacs_tuning
    if pacs.compared(records):
        yield pacs.PACS_18, pacs_resnet18
    if records.of(pacs.analysed(pacs.CONTROLS[0], records)):
        yield f"The controls, on {pacs.ANALYSED}", pacs_controls
