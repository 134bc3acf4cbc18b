"""The studies by name. Each gives its runs in stages."""

from collections.abc import Callable, Iterator

from evil_lib.studies import papers, rebalancing
from evil_lib.studies.records import Cell, Records

STUDIES: dict[str, Callable[[Records], Iterator[list[Cell]]]] = {
    "comparison": papers.comparison,
    "defaults": papers.defaults,
    "rebalance": rebalancing.on_digits,
    "rebalance-photographs": rebalancing.on_photographs,
}
