"""The verdicts, for programs, for a terminal and for the docs."""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from data_prep.support.options import refuse_unknown
from evil_lib.studies.claims import CLAIMS
from evil_lib.studies.claims.wording import FAILS, HOLDS, INCONCLUSIVE, NOT_RUN, NOT_SEEN, SMALLER
from evil_lib.studies.records import Records
from evil_lib.studies.tables import Rows, table
from evil_lib.tables.formats import markdown

PLURALS = {
    HOLDS: "held",
    SMALLER: "smaller",
    NOT_SEEN: "not seen",
    FAILS: "did not hold",
    INCONCLUSIVE: "inconclusive",
    NOT_RUN: "not run",
}
FOLDED = "<details><summary>{} Click to see.</summary>\n\n{}\n\n</details>"


def verdicts(records: Records, ids: Sequence[str] = ()) -> list[dict[str, Any]]:
    chosen = [name.upper() for name in ids]
    refuse_unknown(chosen, CLAIMS, "claim")
    return [CLAIMS[name].weigh(records) for name in chosen or CLAIMS]


def tally(claim: dict[str, Any]) -> str:
    counts = Counter(case["finding"] for case in claim["cases"] if not case["aside"])
    return ", ".join(f"{counts[finding]} {word}" for finding, word in PLURALS.items() if counts[finding])


def grouped(claim: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The cases that count, and then the others under a heading that says why they do not."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for case in sorted(claim["cases"], key=itemgetter("aside")):
        groups.setdefault(case["aside"] and f"Not counted: {case['aside']}.", []).append(case)
    return groups


def listing(claims: Sequence[dict[str, Any]], by_case: bool) -> str:
    lines = []
    for claim in claims:
        lines.append(f"{claim['id']:<5}{claim['finding']:<25}{claim['claim']} ({claim['where']})")
        if claim["needs"]:
            lines.append(f"{'':<30}Needs {claim['needs']}")
        if claim["scale"] and (by_case or not claim["needs"]):
            lines.append(f"{'':<30}{claim['scale']}. Cases: {tally(claim)}")
        for heading, group in grouped(claim).items() if by_case else []:
            lines += [f"{'':<5}{heading}"] * bool(heading)
            for case in group:
                lines.append(
                    f"{'':<7}{case['finding']:<25}{case['case']}: {case['found']}".removesuffix(": ")
                )
    return "\n".join(lines)


def cases(claim: dict[str, Any]) -> str:
    """One claim for a notebook, with the cases that have been run."""
    title = f"**{claim['id']}: {claim['finding']}.** {claim['claim']} ({claim['where']})."
    if claim["finding"] == NOT_RUN:
        return f"{title} It needs {claim['needs']}."
    trained = any("setting" in case for case in claim["cases"])
    header = [
        "Case",
        "Our effect [95% interval], against the paper's" if trained else "What we find",
        "Verdict",
    ]
    paragraphs = [f"{title} Scale: {claim['scale']}. Cases: {tally(claim)}."]
    for heading, group in grouped(claim).items():
        if rows := [[case["case"], case["found"], case["finding"]] for case in group if case["found"]]:
            shown = markdown(header, rows)
            paragraphs.append(FOLDED.format(heading, shown) if heading else shown)
    return "\n\n".join(paragraphs)


@table("Id", "Where", "Claim", "Verdict", "Scale")
def claims(records: Records) -> Rows:
    for each in verdicts(records):
        yield each["id"], each["where"], each["claim"], f"**{each['finding']}**", each["scale"]
