"""The studies by name. Each gives its runs in stages."""

from collections.abc import Callable, Iterator

from evil_lib.studies import rebalancing
from evil_lib.studies.records import Cell, Records

STUDIES: dict[str, Callable[[Records], Iterator[list[Cell]]]] = {
    "rebalance-tuning": rebalancing.tuning,
}
