"""The docs' tables, by name."""

import re
from functools import partial

from data_prep.support.options import refuse_unknown
from evil_lib.studies import counterparts, shortcut_tables, tables  # noqa: F401
from evil_lib.studies.claims.listing import claims
from evil_lib.studies.records import Records

TABLES: dict[str, tables.Table] = {
    **tables.TABLES,  # importing `counterparts` and `shortcut_tables` lists the others there
    "claims": claims,
    "sfp-headline": partial(counterparts.headline, "SFP Table 1", ["erm", "sfp", "unbiased"]),
}
MARKED = re.compile(rf"^(<!-- table: (\S+) -->\n)(?:\n*(?:\|.*\n)+(?:\n{tables.COUNTS}.*\n)?)?", re.MULTILINE)


def refreshed(page: str, records: Records) -> str:
    """With a table under each line `<!-- table: NAME -->`, in place of the one that was there."""
    refuse_unknown((name for _, name in MARKED.findall(page)), TABLES, "table")
    return MARKED.sub(lambda found: f"{found[1]}\n{TABLES[found[2]](records)}\n", page)
