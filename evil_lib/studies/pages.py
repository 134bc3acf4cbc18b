"""The docs' tables, by name."""

import re
from collections.abc import Callable

from data_prep.support.errors import unknown
from evil_lib.studies import baselines, counterparts, regimes, tables
from evil_lib.studies.claims.listing import claims
from evil_lib.studies.records import Records

TABLES: dict[str, Callable[[Records], str]] = {
    table.__name__.replace("_", "-"): table
    for table in (
        claims,
        counterparts.evil_headline,
        counterparts.sfp_headline,
        regimes.confirmations,
        regimes.win_controls,
        baselines.sfp_baseline,
        baselines.evil_baseline,
        tables.headline,
        tables.comparison,
        tables.tuning,
        tables.rebalance,
        tables.rebalance_baselines,
        tables.inferred_domains,
        tables.rebalance_photographs,
        tables.rebalance_tuning,
        tables.rebalance_designs,
    )
}
MARKED = re.compile(r"^(<!-- table: (\S+) -->\n)(?:\n*(?:\|.*\n)+)?", re.MULTILINE)


def table(name: str, records: Records) -> str:
    if name not in TABLES:
        raise unknown("table", name, TABLES)
    return TABLES[name](records)


def refreshed(page: str, records: Records) -> str:
    """With a table under each line `<!-- table: NAME -->`, in place of the one that was there."""
    return MARKED.sub(lambda found: f"{found[1]}\n{table(found[2], records)}\n", page)
