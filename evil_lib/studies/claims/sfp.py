"""SFP's claims about training."""

import math
from collections.abc import Callable, Iterator, Mapping
from statistics import fmean

from evil_lib.runs.store import Record
from evil_lib.studies.claims.cases import DOUBLINGS, SLIGHT_RATIO, Assumed, Contrast, at_papers_scale, versus
from evil_lib.studies.claims.claim import claim
from evil_lib.studies.full_scale import MOD
from evil_lib.studies.papers import BACKGROUNDS, DIGITS, tuned, watched
from evil_lib.studies.published import SFP_COLUMNS, published_gain
from evil_lib.studies.records import Records
from evil_lib.studies.settings import FULL_BACKGROUNDS

FIRST_FIFTH, SECOND_HALF, WHOLE = slice(4), slice(10, None), slice(None)  # of twenty rows
SEPARATION = Assumed(10)  # points by which aligned samples must be flagged more often than the others


def mean_over(rows: slice, value: Callable[[Mapping[str, float]], float]) -> Callable[[Record], float]:
    return lambda record: fmean(map(value, record["history"][rows]))


def above_base_rate(row: Mapping[str, float]) -> float:
    """Where nothing is flagged there is no precision, and no gain."""
    return 100 * ((row["precision"] or row["base_rate"]) - row["base_rate"])


@claim("S4", "Fig. 2", any_data=True)
def threshold(records: Records) -> Iterator[Contrast]:
    """A threshold on the loss finds the bias-aligned samples."""
    for setting in (BACKGROUNDS, DIGITS):
        runs = watched(setting, "sfp", "losses", records)
        for name, rows in {"early": FIRST_FIFTH, "late": SECOND_HALF}.items():
            lift = mean_over(rows, above_base_rate)
            apart = mean_over(rows, lambda row: 100 * (row["recall"] - row["other_flagged"]))
            yield Contrast(f"Precision above the base rate, {name}", runs, measure=lift)
            yield Contrast(f"Recall above the others' share flagged, {name}", runs, (), SEPARATION, apart)


@claim("S5", "Fig. 4")
def losses(records: Records) -> Iterator[Contrast]:
    """Aligned samples keep the lower loss; SFP narrows the gap, and converges as fast."""
    ours, gated = (watched(BACKGROUNDS, method, "losses", records) for method in ("sfp", "gated"))
    ratio = mean_over(WHOLE, lambda row: math.log2(row["loss_other"] / row["loss_aligned"]))
    narrowness = mean_over(WHOLE, lambda row: -math.log2(row["loss_other"] / row["loss_aligned"]))
    low_loss = mean_over(WHOLE, lambda row: -math.log2(row["loss_all"]))
    yield Contrast("Aligned samples have the lower loss", gated, (), SLIGHT_RATIO, ratio, DOUBLINGS)
    yield Contrast("SFP narrows the gap", ours, [gated], SLIGHT_RATIO, narrowness, DOUBLINGS)
    yield Contrast("Its loss is within a tenth of ERM's", ours, [gated], 0, low_loss, DOUBLINGS, SLIGHT_RATIO)


@claim("S6", "Table 1")
def beats_erm(records: Records) -> Iterator[Contrast]:
    """SFP beats ERM and MRM on the three datasets."""
    # The paper's ERM has the gates, and its MRM is the penalty on all samples.
    stands_for = {"erm": "erm", "gated": "erm", "mrm": "mrm", "sfp-all-samples": "mrm"}
    for setting, column in SFP_COLUMNS.items():
        for method, row in stands_for.items():
            gain = published_gain("SFP Table 1", column, "sfp", row)
            yield versus(records, f"Against {method}", setting, "sfp", method, gain)
    # On `sfp-vgg`, every method has the gates.
    for label, method, rival, row in (
        ("Against gated", "sfp", "erm", "erm"),
        ("As released, against its ERM", "sfp-released", "erm", "erm"),
        ("As released, against its MRM", "sfp-released", MOD, "mrm"),
    ):
        gain = published_gain("SFP Table 1", SFP_COLUMNS[BACKGROUNDS], "sfp", row)
        yield from at_papers_scale(records, label, FULL_BACKGROUNDS, method, rival, gain)


@claim("S7", "Table 1")
def improves(records: Records) -> Iterator[Contrast]:
    """SFP improves IRM, REx and DRO, and with REx nears unbiased training."""
    for setting, column in SFP_COLUMNS.items():
        for method in ("irm", "rex", "dro"):
            gain = published_gain("SFP Table 1", column, f"sfp+{method}", method)
            yield versus(records, f"SFP with {method}", setting, f"sfp+{method}", method, gain)
            if setting == BACKGROUNDS:
                released = f"sfp-released+{method}"
                yield from at_papers_scale(
                    records, f"SFP with {method}", FULL_BACKGROUNDS, released, method, gain
                )
    shortfall = published_gain("SFP Table 1", SFP_COLUMNS[BACKGROUNDS], "unbiased", "sfp+rex")
    ours, ceiling = tuned(BACKGROUNDS, "sfp+rex", records), tuned(f"{BACKGROUNDS}, unbiased", "erm", records)
    label = f"With REx, within {shortfall} of unbiased training"
    yield Contrast(label, ours, [ceiling], 0, allowance=shortfall)
