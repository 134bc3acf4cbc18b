"""The docs' tables, by name."""

import re

from data_prep.support.options import refuse_unknown
from evil_lib.studies import counterparts, tables
from evil_lib.studies.claims.listing import claims
from evil_lib.studies.records import Records

TABLES = tables.TABLES | {  # `counterparts` imports every module that lists a table there
    "claims": claims,
    "evil-headline": counterparts.evil_headline,
    "sfp-headline": counterparts.sfp_headline,
}
MARKED = re.compile(r"^(<!-- table: (\S+) -->\n)(?:\n*(?:\|.*\n)+)?", re.MULTILINE)


def table(name: str, records: Records) -> str:
    refuse_unknown([name], TABLES, "table")
    return TABLES[name](records)


def refreshed(page: str, records: Records) -> str:
    """With a table under each line `<!-- table: NAME -->`, in place of the one that was there."""
    return MARKED.sub(lambda found: f"{found[1]}\n{table(found[2], records)}\n", page)
