"""The verdicts, for programs, for a terminal and for the docs."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from data_prep.support.options import refuse_unknown
from evil_lib.reports.formats import markdown
from evil_lib.studies.claims import CLAIMS
from evil_lib.studies.claims.verdicts import FAILS, HOLDS, INCONCLUSIVE, NOT_RUN
from evil_lib.studies.records import Records
from evil_lib.studies.tables import Rows, table

PLURALS = {HOLDS: "held", FAILS: "did not", INCONCLUSIVE: "inconclusive", NOT_RUN: "not run"}


def verdicts(records: Records, ids: Sequence[str] = ()) -> list[dict[str, Any]]:
    chosen = [name.upper() for name in ids]
    refuse_unknown(chosen, CLAIMS, "claim")
    return [CLAIMS[name].weigh(records) for name in chosen or CLAIMS]


def tally(claim: dict[str, Any]) -> str:
    counts = Counter(case["verdict"] for case in claim["cases"])
    return ", ".join(f"{counts[verdict]} {word}" for verdict, word in PLURALS.items() if counts[verdict])


def listing(claims: Sequence[dict[str, Any]], by_case: bool) -> str:
    lines = []
    for claim in claims:
        lines.append(f"{claim['id']:<5}{claim['verdict']:<15}{claim['claim']} ({claim['where']})")
        if claim["needs"]:
            lines.append(f"{'':<20}Needs {claim['needs']}")
        if claim["scale"] and (by_case or not claim["needs"]):
            lines.append(f"{'':<20}{claim['scale']}. Cases: {tally(claim)}")
        for case in claim["cases"] if by_case else []:
            lines.append(f"{'':<7}{case['verdict']:<15}{case['case']}: {case['found']}".removesuffix(": "))
    return "\n".join(lines)


def cases(claim: dict[str, Any]) -> str:
    """One claim for a notebook, with the cases that have been run."""
    heading = f"**{claim['id']}: {claim['verdict']}.** {claim['claim']} ({claim['where']})."
    if claim["verdict"] == NOT_RUN:
        return f"{heading} It needs {claim['needs']}."
    rows = ([case["case"], case["found"], case["verdict"]] for case in claim["cases"] if case["found"])
    header = ["Case", "Our effect [95% interval], against the paper's", "Verdict"]
    return f"{heading} Scale: {claim['scale']}. Cases: {tally(claim)}.\n\n{markdown(header, rows)}"


@table("Id", "Where", "Claim", "Verdict", "Cases", "Scale")
def claims(records: Records) -> Rows:
    for each in verdicts(records):
        yield each["id"], each["where"], each["claim"], f"**{each['verdict']}**", tally(each), each["scale"]
