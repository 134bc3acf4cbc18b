"""The studies by name. Each gives its runs in stages."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from evil_lib.runs.spec import RunSpec
from evil_lib.studies import (
    baselines,
    comparison,
    counterparts,
    full_scale,
    pacs,
    papers,
    readings,
    rebalancing,
    regimes,
    shortcuts,
)
from evil_lib.studies.claims import CLAIMS
from evil_lib.studies.records import Records


def behind(claims: Sequence[str], records: Records) -> Iterator[list[RunSpec]]:
    return papers.stages(lambda: [run for claim in claims for run in CLAIMS[claim].needs(records)], records)


STUDIES: dict[str, Callable[[Records], Iterator[list[RunSpec]]]] = {
    "comparison": comparison.study,
    "rebalance": rebalancing.on_digits,
    "rebalance-photographs": rebalancing.on_photographs,
    "shortcuts": shortcuts.study,
    "claims": partial(behind, list(CLAIMS)),
    "pacs": pacs.study,
    "paper": full_scale.study,
    "readings": readings.study,
    "map": regimes.study,
    "published-baselines": baselines.study,
    "tables": lambda records: papers.stages(partial(counterparts.runs_behind, records), records),
    **{claim: partial(behind, [claim]) for claim in CLAIMS},
}
