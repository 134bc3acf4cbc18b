"""EVIL's claims about training."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean

from evil_lib.studies import papers
from evil_lib.studies.claims.verdicts import DOUBLINGS, SLIGHT_RATIO, Assumed, Claim, Contrast
from evil_lib.studies.papers import BENCHMARKS, ROTATED, at_sparsity, tuned, watched, with_spectrum
from evil_lib.studies.published import EVIL_COLUMNS, published, published_gain
from evil_lib.studies.records import Cell, Record, Records

COORDINATES = ("kept", "all")
MUCH_LOWER = Assumed(1)  # in doublings
PAIRED = ("erm", "dro", "irm", "rex", "coral", "swad", "miro", "sam")
PAIRED_ON_PACS = ("erm", "sam")
RECALL_CONTROLS = (
    "evil-class-labels",
    "rigl",
    "evil-random-recall",
    "evil-shuffled-domains",
    "magnitude-mask",
)
MASKS = ("evil", "mrm", "sparseirm", "magnitude-mask", "random-mask")
FURTHER_OBJECTIVES, WITH_SAM = ("mmd", "sagnet", "mixstyle", "arm"), ("sagnet", "coral", "mrm", "sparseirm")
FIRST_MASKS = ("magnitude", "fisher", "sensitivity", "random")
DEPTHS = ("wrn-20", "wrn-32")


def under_evil(method: str) -> str:
    return "evil" if method == "erm" else f"evil+{method}"


def quieter(kind: str) -> Callable[[Record], float]:
    return lambda record: math.log2(
        record["history"][-1][f"{kind}_pruned"] / record["history"][-1][f"{kind}_kept"]
    )


def variance(records: Records) -> Iterator[Contrast]:
    ours, *others = (watched(ROTATED, method, "gradient-variance", records) for method in MASKS)
    ratio = partial(Contrast, runs=ours, measure=quieter("variance"), unit=DOUBLINGS, published=SLIGHT_RATIO)
    yield ratio("Kept weights vary less than pruned ones", published=MUCH_LOWER)
    yield ratio("The same, free of scale", measure=quieter("relative_variance"))
    for other in others:
        yield ratio(f"More so than under {other[0].method}", rivals=[other])


def improves(records: Records) -> Iterator[Contrast]:
    for setting, column in EVIL_COLUMNS.items():
        for method in PAIRED_ON_PACS if setting == "PACS" else PAIRED:
            ours, theirs = (tuned(setting, each, records) for each in (under_evil(method), method))
            gain = published_gain("EVIL Table 1", column, under_evil(method), method)
            yield Contrast(f"EVIL with {method}", ours, [theirs], gain)


def best_of_all(records: Records) -> Iterator[Contrast]:
    averages = published("EVIL Table 1").Average
    others = [method for method in averages.index if "swad" not in method and method != "evil+sam"]
    lead = round(averages["evil+sam"] - averages[others].max(), 2)
    for setting in BENCHMARKS:
        rivals = [tuned(setting, method, records) for method in others]
        yield Contrast("Against the best other method", tuned(setting, "evil+sam", records), rivals, lead)


def sparsities(records: Records) -> Iterator[Contrast]:
    for setting in BENCHMARKS:
        runs = partial(at_sparsity, setting, records=records)
        figures = {
            share: published(f"EVIL Table 2, {share}%")[EVIL_COLUMNS[setting]] for share in papers.SPARSITIES
        }
        for share, column in figures.items():
            for other in ("mrm", "sparseirm"):
                gain = column["evil"] - column[other]
                yield Contrast(
                    f"Against {other} at {share}%", runs("evil", share), [runs(other, share)], gain
                )
            if share != 60:
                gain = figures[60]["evil"] - column["evil"]
                yield Contrast(f"60% against {share}%", runs("evil", 60), [runs("evil", share)], gain)


def domain_knowledge(records: Records) -> Iterator[Contrast]:
    for setting in BENCHMARKS:
        for control in RECALL_CONTROLS:
            yield Contrast(
                f"Against {control}", tuned(setting, "evil", records), [tuned(setting, control, records)]
            )
    ours, *others = at_papers_alpha(records).values()
    for other in others:
        yield Contrast(f"At α = 0.2, against {other[0].method}", ours, [other])


def at_papers_alpha(records: Records) -> dict[str, list[Cell]]:
    """Tuning may choose swaps so small that it cannot matter what they recall."""
    swapping = ("evil", *(name for name in RECALL_CONTROLS if name.startswith("evil-")))
    runs = {method: tuned(ROTATED, method, records, alpha=0.2) for method in swapping}
    return runs | {"magnitude-mask": tuned(ROTATED, "magnitude-mask", records)}


def starts(records: Records) -> Iterator[Contrast]:
    runs = partial(papers.from_first_mask, records=records)
    for better in FIRST_MASKS[:2]:
        for worse in FIRST_MASKS[2:]:
            yield Contrast(f"{better} against {worse}".capitalize(), runs(better), [runs(worse)])


def scheduled(records: Records) -> dict[str, list[Cell]]:
    """The paper's choice, and then one change at a time. A period is a share of the run."""
    runs = {"α = 0.2, period 0.06": tuned(ROTATED, "evil", records, alpha=0.2)}
    runs |= {f"α = {alpha}": tuned(ROTATED, "evil", records, alpha=alpha) for alpha in (0.1, 0.3)}
    return runs | {
        f"period {share}": tuned(ROTATED, "evil", records, alpha=0.2, swap_every=share)
        for share in (0.02, 0.04, 0.08, 0.1)
    }


def schedules(records: Records) -> Iterator[Contrast]:
    (_, chosen), *others = scheduled(records).items()
    return (Contrast(f"Against {label}", chosen, [runs]) for label, runs in others)


def flatness(over: str) -> Callable[[Record], float]:
    # Of the run's second half. Both methods are dense in its first fifth.
    return lambda record: (
        -math.log2(
            fmean(row[f"sharpness_{over}"] for row in record["history"][len(record["history"]) // 2 :])
        )
    )


def sharpness(records: Records) -> Iterator[Contrast]:
    ours, theirs = (watched(ROTATED, method, "sharpness", records) for method in ("evil+sam", "sam"))
    for over in COORDINATES:
        yield Contrast(f"Over {over} coordinates", ours, [theirs], SLIGHT_RATIO, flatness(over), DOUBLINGS)


def low_curvature(record: Record, over: str, relative: bool) -> float:
    top = record["spectrum"][over]["top"]
    return -math.log2(top[0] / top[-1] if relative else top[0])


def hessians(records: Records) -> Iterator[Contrast]:
    for ours, theirs in (("evil", "erm"), ("evil+sam", "sam"), ("evil+rex", "rex"), ("evil", "random-mask")):
        runs, rival = (with_spectrum(method, records) for method in (ours, theirs))
        for over in COORDINATES:
            for name, relative in (("λ1", False), ("λ1/λ5", True)):
                label = f"{name} of {ours} against {theirs}, over {over} coordinates"
                measure = partial(low_curvature, over=over, relative=relative)
                yield Contrast(label, runs, [rival], SLIGHT_RATIO, measure, DOUBLINGS)


def further_objectives(records: Records) -> Iterator[Contrast]:
    for setting in BENCHMARKS:
        for method in FURTHER_OBJECTIVES:
            ours, theirs = (tuned(setting, each, records) for each in (under_evil(method), method))
            yield Contrast(f"EVIL with {method}", ours, [theirs])


def depths(records: Records) -> Iterator[Contrast]:
    for network in DEPTHS:
        ours, theirs = (tuned(f"rotated, {network}", method, records) for method in ("evil", "erm"))
        yield Contrast("Against ERM", ours, [theirs], published_gain("EVIL Table 3", network, "evil", "erm"))


def with_sam(records: Records) -> Iterator[Contrast]:
    def inside_less_outside(record: Record) -> float:
        return 100 * (record["validation_accuracy"] - record["test_accuracy"])

    inside, outside = (
        published_gain(f"EVIL Table 4, {half}", "Average", "sam", "erm") for half in ("ID", "OOD")
    )
    for setting in EVIL_COLUMNS:
        sam, erm = (tuned(setting, method, records) for method in ("sam", "erm"))
        yield Contrast("SAM gains more in distribution", sam, [erm], inside - outside, inside_less_outside)
    for other in (f"{method}+sam" for method in WITH_SAM):
        gain = published_gain("EVIL Table 5", "Average", "evil+sam", other)
        yield Contrast(
            f"Against {other}", tuned(ROTATED, "evil+sam", records), [tuned(ROTATED, other, records)], gain
        )


CLAIMS = [
    Claim(
        "E4",
        "Fig. 1",
        "EVIL's kept weights vary far less across domains than its pruned ones; MRM's and SparseIRM's do not",
        variance,
    ),
    Claim("E5", "Table 1", "EVIL improves ERM, DRO, IRM, REx, CORAL, SWAD, MIRO and SAM", improves),
    Claim("E6", "Table 1", "EVIL with SAM is the best method that does not average weights", best_of_all),
    Claim("E8", "Table 2", "EVIL beats MRM and SparseIRM at each sparsity, and 60% is best", sparsities),
    Claim("E9", "Fig. 3a", "Domain knowledge is what helps: EVIL beats RigL", domain_knowledge),
    Claim("E10", "Fig. 3b", "Magnitude and Fisher starts beat sensitivity and random ones", starts),
    Claim("E11", "Fig. 4", "α = 0.2 and a period of 300 in 5,000 steps are best", schedules),
    Claim("E12", "Fig. 5", "EVIL with SAM is less sharp than SAM", sharpness),
    Claim(
        "E13",
        "Figs. 6, 9, 10",
        "EVIL lowers the Hessian's top eigenvalue, and its ratio to the fifth",
        hessians,
    ),
    Claim("E14", "Fig. 8", "EVIL improves MMD, SagNet, MixStyle and ARM", further_objectives),
    Claim("E15", "Table 3", "The gain holds across depths", depths),
    Claim(
        "E16", "Tables 4, 5", "SAM helps more in than out of distribution, and does best with EVIL", with_sam
    ),
    Claim(
        "E17",
        "Table 6",
        "EVIL improves CLIP ViT-B/16 on ImageNet's variants, iWildCam and FMoW",
        lambda _: [],
        beyond_reach="a GPU and the data: evil sweep plans/evil_table6.yaml --out DIR",
    ),
]
