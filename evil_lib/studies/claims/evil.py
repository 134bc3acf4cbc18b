"""EVIL's claims about training."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import fmean
from typing import Any

from evil_lib.runs.spec import RunSpec
from evil_lib.runs.store import Record
from evil_lib.studies import full_scale, pacs, papers
from evil_lib.studies.claims.cases import (
    DOUBLINGS,
    SLIGHT_RATIO,
    UNCLAIMED,
    Assumed,
    Contrast,
    at_papers_scale,
    versus,
)
from evil_lib.studies.claims.claim import claim
from evil_lib.studies.papers import BENCHMARKS, ROTATED, at_sparsity, tuned, watched, with_spectrum
from evil_lib.studies.published import EVIL_COLUMNS, published, published_gain
from evil_lib.studies.records import Records
from evil_lib.studies.settings import SMALL_COUNTERPARTS

COORDINATES = ("kept", "all")
MUCH_LOWER = Assumed(1)  # in doublings
PAIRED = ("erm", "dro", "irm", "rex", "coral", "swad", "miro", "sam")
PAIRED_ON_PACS = ("erm", "sam")
OTHER_RECALLS = ("evil-class-labels", "rigl", "evil-random-recall", "evil-shuffled-domains")
CLAIMED_RIVALS = ("evil-class-labels", "rigl", "mrm", "sparseirm", "erm", "sam", "rex")
MASKS = ("evil", "mrm", "sparseirm", "magnitude-mask", "random-mask")
FURTHER_OBJECTIVES, WITH_SAM = ("mmd", "sagnet", "mixstyle", "arm"), ("sagnet", "coral", "mrm", "sparseirm")
FIRST_MASKS = ("magnitude", "fisher", "sensitivity", "random")
DEPTHS = ("wrn-20", "wrn-32")


def under_evil(method: str) -> str:
    return "evil" if method == "erm" else f"evil+{method}"


def unless_claimed(rival: str) -> str:
    return "" if rival in CLAIMED_RIVALS else UNCLAIMED


def analysed(probe: str, records: Records) -> list[Callable[[str], list[RunSpec]]]:
    """A method's runs with that analysis: on digits, and on photographs."""

    def on_digits(method: str) -> list[RunSpec]:
        return (
            with_spectrum(method, records)
            if probe == "spectrum"
            else watched(ROTATED, method, probe, records)
        )

    return [on_digits, partial(pacs.analysed, records=records)]


def quieter(record: Record, kind: str) -> float:
    return math.log2(record["history"][-1][f"{kind}_pruned"] / record["history"][-1][f"{kind}_kept"])


@claim("E4", "Fig. 1", any_data=True)
def variance(records: Records) -> Iterator[Contrast]:
    """EVIL's kept weights vary far less across domains than its pruned ones; MRM's and SparseIRM's do not."""
    raw, relative = (partial(quieter, kind=kind) for kind in ("variance", "relative_variance"))
    for runs in analysed("gradient-variance", records):
        ratio = partial(Contrast, runs=runs("evil"), measure=raw, unit=DOUBLINGS, published=SLIGHT_RATIO)
        yield ratio("Kept weights vary less than pruned ones", published=MUCH_LOWER)
        yield ratio(
            "The same, free of scale", measure=relative, aside="a measure that the paper does not use"
        )
        for other in MASKS[1:]:
            yield ratio(f"More so than under {other}", rivals=[runs(other)], aside=unless_claimed(other))


@claim("E5", "Table 1")
def improves(records: Records) -> Iterator[Contrast]:
    """EVIL improves ERM, DRO, IRM, REx, CORAL, SWAD, MIRO and SAM."""
    for setting, column in EVIL_COLUMNS.items():
        for method in PAIRED_ON_PACS if setting == "PACS" else PAIRED:
            gain = published_gain("EVIL Table 1", column, under_evil(method), method)
            yield versus(records, f"EVIL with {method}", setting, under_evil(method), method, gain)
    for method, (ours, theirs) in {
        "erm": [*pacs.finished(("evil", "erm"), records).values()],
        "sam": [pacs.analysed(name, records) for name in ("evil+sam", "sam")],
    }.items():
        gain = published_gain("EVIL Table 1", "PACS", under_evil(method), method)
        if ours:
            yield Contrast(f"EVIL with {method}", ours, [theirs], gain)
    for benchmark in full_scale.EVIL_BENCHMARKS:
        gain = published_gain("EVIL Table 1", EVIL_COLUMNS[SMALL_COUNTERPARTS[benchmark]], "evil", "erm")
        for label, method in (("EVIL with erm", "evil"), ("EVIL as released, with erm", "evil-released")):
            yield from at_papers_scale(records, label, benchmark, method, "erm", gain)


@claim("E6", "Table 1")
def best_of_all(records: Records) -> Iterator[Contrast]:
    """EVIL with SAM is the best method that does not average weights."""
    averages = published("EVIL Table 1").Average
    others = [method for method in averages.index if "swad" not in method and method != "evil+sam"]
    lead = round(averages["evil+sam"] - averages[others].max(), 2)
    for setting in BENCHMARKS:
        rivals = [tuned(setting, method, records) for method in others]
        yield Contrast("Against the best other method", tuned(setting, "evil+sam", records), rivals, lead)


@claim("E8", "Table 2")
def sparsities(records: Records) -> Iterator[Contrast]:
    """EVIL beats MRM and SparseIRM in almost all cases, and 60% sparsity is best."""
    for setting in BENCHMARKS:
        runs = partial(at_sparsity, setting, records=records)
        figures = {at: published(f"EVIL Table 2, {at}%")[EVIL_COLUMNS[setting]] for at in papers.SPARSITIES}
        for share, column in figures.items():
            ours = runs("evil", share)
            for other in ("mrm", "sparseirm"):
                gain = column["evil"] - column[other]
                yield Contrast(f"Against {other} at {share}%", ours, [runs(other, share)], gain)
            if share != 60:
                gain = figures[60]["evil"] - column["evil"]
                yield Contrast(f"60% against {share}%", runs("evil", 60), [ours], gain)


@claim("E9", "Fig. 3a")
def domain_knowledge(records: Records) -> Iterator[Contrast]:
    """Domain knowledge is what helps: EVIL beats RigL."""
    for setting, control in product(BENCHMARKS, (*OTHER_RECALLS, "magnitude-mask")):
        case = versus(records, f"Against {control}", setting, "evil", control)
        yield replace(case, aside=unless_claimed(control))
    ours, *others = at_papers_alpha(records).values()
    for other in others:
        control = other[0].method
        yield Contrast(f"At α = 0.2, against {control}", ours, [other], aside=unless_claimed(control))
    for control in (*OTHER_RECALLS, "magnitude-mask"):
        ours, theirs = (pacs.analysed(method, records) for method in ("evil", control))
        yield Contrast(f"Against {control}", ours, [theirs], aside=unless_claimed(control))


def at_papers_alpha(records: Records) -> dict[str, list[RunSpec]]:
    """Tuning may choose swaps so small that it cannot matter what they recall."""
    swapping = ("evil", *(name for name in OTHER_RECALLS if name.startswith("evil-")), "evil-largest-recall")
    runs = {method: tuned(ROTATED, method, records, alpha=0.2) for method in swapping}
    return runs | {"magnitude-mask": tuned(ROTATED, "magnitude-mask", records)}


@claim("E10", "Fig. 3b")
def starts(records: Records) -> Iterator[Contrast]:
    """Magnitude and Fisher starts beat sensitivity and random ones."""
    runs = partial(papers.from_first_mask, records=records)
    for better, worse in product(FIRST_MASKS[:2], FIRST_MASKS[2:]):
        yield Contrast(f"{better} against {worse}".capitalize(), runs(better), [runs(worse)])


def scheduled(records: Records) -> dict[str, list[RunSpec]]:
    """The paper's choice, and then one change at a time. A period is a share of the run."""
    changes: dict[str, dict[str, Any]] = {"α = 0.2, period 0.06": {}}
    changes |= {f"α = {alpha}": {"alpha": alpha} for alpha in (0.1, 0.3)}
    changes["period of one step"] = {"swap_period": 1}
    changes |= {f"period {share}": {"swap_every": share} for share in (0.02, 0.04, 0.08, 0.1)}
    return {at: tuned(ROTATED, "evil", records, None, **{"alpha": 0.2} | changes[at]) for at in changes}


@claim("E11", "Fig. 4")
def schedules(records: Records) -> Iterator[Contrast]:
    """α = 0.2 and a period of 300 in 5,000 steps are best."""
    (_, chosen), *others = scheduled(records).items()
    return (Contrast(f"Against {label}", chosen, [runs]) for label, runs in others)


def flatness(record: Record, over: str) -> float:
    """Of the run's second half. Both methods are dense in its first fifth."""
    rows = record["history"]
    return -math.log2(fmean(row[f"sharpness_{over}"] for row in rows[len(rows) // 2 :]))


@claim("E12", "Fig. 5", any_data=True)
def sharpness(records: Records) -> Iterator[Contrast]:
    """EVIL with SAM is less sharp than SAM."""
    for runs, over in product(analysed("sharpness", records), COORDINATES):
        ours, theirs, measure = runs("evil+sam"), runs("sam"), partial(flatness, over=over)
        yield Contrast(f"Over {over} coordinates", ours, [theirs], SLIGHT_RATIO, measure, DOUBLINGS)


def low_curvature(record: Record, over: str, relative: bool) -> float:
    top = record["spectrum"][over]["top"]
    return -math.log2(top[0] / top[-1] if relative else top[0])


@claim("E13", "Figs. 6, 9, 10", any_data=True)
def hessians(records: Records) -> Iterator[Contrast]:
    """EVIL lowers the Hessian's top eigenvalue, and its ratio to the fifth."""
    pairs = (("evil", "erm"), ("evil+sam", "sam"), ("evil+rex", "rex"), ("evil", "random-mask"))
    for runs, (ours, theirs), over in product(analysed("spectrum", records), pairs, COORDINATES):
        for name, relative in (("λ1", False), ("λ1/λ5", True)):
            label = f"{name} of {ours} against {theirs}, over {over} coordinates"
            measure, aside = partial(low_curvature, over=over, relative=relative), unless_claimed(theirs)
            yield Contrast(label, runs(ours), [runs(theirs)], SLIGHT_RATIO, measure, DOUBLINGS, aside=aside)


@claim("E14", "Fig. 8")
def further_objectives(records: Records) -> Iterator[Contrast]:
    """EVIL improves MMD, SagNet, MixStyle and ARM."""
    for setting, method in product(BENCHMARKS, FURTHER_OBJECTIVES):
        yield versus(records, f"EVIL with {method}", setting, under_evil(method), method)


@claim("E15", "Table 3")
def depths(records: Records) -> Iterator[Contrast]:
    """The gain holds across depths."""
    for network in DEPTHS:
        gain = published_gain("EVIL Table 3", network, "evil", "erm")
        yield versus(records, "Against ERM", f"rotated, {network}", "evil", "erm", gain)


@claim("E16", "Tables 4, 5")
def with_sam(records: Records) -> Iterator[Contrast]:
    """SAM helps more in than out of distribution, and does best with EVIL."""

    def inside_less_outside(record: Record) -> float:
        return 100 * (record["validation_accuracy"] - record["test_accuracy"])

    inside, outside = (published_gain(f"EVIL Table 4, {x}", "Average", "sam", "erm") for x in ("ID", "OOD"))
    label = "SAM gains more in distribution"
    for setting in EVIL_COLUMNS:
        yield versus(records, label, setting, "sam", "erm", inside - outside, inside_less_outside)
    ours, theirs = (pacs.analysed(method, records) for method in ("sam", "erm"))
    yield Contrast(label, ours, [theirs], inside - outside, inside_less_outside)
    for other in (f"{method}+sam" for method in WITH_SAM):
        gain = published_gain("EVIL Table 5", "Average", "evil+sam", other)
        yield versus(records, f"Against {other}", ROTATED, "evil+sam", other, gain)


@claim("E17", "Table 6", beyond_reach="a GPU and the data: evil sweep plans/evil_table6.yaml --out DIR")
def clip(_: Records) -> list[Contrast]:
    """EVIL improves CLIP ViT-B/16 on ImageNet's variants, iWildCam and FMoW."""
    return []
