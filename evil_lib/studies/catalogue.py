"""The studies by name. Each gives its runs in stages."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from evil_lib.studies import papers, rebalancing
from evil_lib.studies.claims import CLAIMS
from evil_lib.studies.records import Cell, Records


def behind(claims: Sequence[str], records: Records) -> Iterator[list[Cell]]:
    """The tuning of the methods that these claims compare, and then their runs."""

    def needed() -> list[Cell]:
        return [run for claim in claims for run in CLAIMS[claim].needs(records)]

    yield [run for search in papers.searches_for({run.method for run in needed()}) for run in search.cells()]
    yield needed()


STUDIES: dict[str, Callable[[Records], Iterator[list[Cell]]]] = {
    "comparison": papers.comparison,
    "defaults": papers.defaults,
    "rebalance": rebalancing.on_digits,
    "rebalance-photographs": rebalancing.on_photographs,
    "claims": partial(behind, list(CLAIMS)),
    **{claim: partial(behind, [claim]) for claim in CLAIMS},
}
