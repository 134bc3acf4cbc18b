"""The studies' tables by name, for the docs and the lessons, and the page figures/tables.md."""

import re

from data_prep.support.options import refuse_unknown
from evil_lib.studies import claims, larger, papers, rebalancing, variations
from evil_lib.studies.cells import COUNTS, Table
from evil_lib.studies.records import Records

TABLES = {
    name.replace("_", "-"): each
    for module in (claims, papers, variations, larger, rebalancing)
    for name, each in vars(module).items()
    if isinstance(each, Table)
}
MARKED = re.compile(rf"^(<!-- table: (\S+) -->\n)(?:\n*(?:\|.*\n)+(?:\n{COUNTS}.*\n)?)?", re.MULTILINE)
HEADING = """# The papers' tables, and ours

A cell has our mean test accuracy in percent and, in brackets, the paper's for the column named. Ours
are from far smaller networks and runs, so compare the differences within a column, and not the levels.
`evil claims` gives the scale, the intervals, and the command that runs what is missing. The papers' figures
are in evil_lib/studies/published.json. In SFP's table, `mrm` is the real MRM for us; the paper's
code has a penalty on all samples there. Our methods are tuned, as the last section lists, except on PACS.

The later sections have the details behind the manual's pages on results and on rebalancing, which give each
study's method. In a list of trials, the bold one was chosen. Precision and recall compare a method's flags
with the images whose colour is not their class's.
"""
DETAILS = {
    "The map's wins, on fresh seeds": ["confirmations"],
    "The controls of the wins that held": ["win-controls"],
    "At the papers' scale": ["papers-scale"],
    "PACS with ResNet-50": ["pacs-resnet50"],
    "PACS with ResNet-18: the trials": ["pacs-tuning"],
    "PACS with ResNet-18": ["pacs-resnet18"],
    f"The controls, on {larger.ANALYSED.name}": ["pacs-controls"],
    "The published baselines": ["sfp-baseline", "evil-baseline"],
    "Other readings and settings": ["further-readings"],
    "Rebalance beside JTT and LfF, over three seeds": ["rebalance-baselines"],
    "What each piece of rebalance adds": ["rebalance-designs"],
    "Inferred domains": ["inferred-domains"],
    "Rebalance from scratch on objects": ["rebalance-photographs"],
    "Tuning the rivals of rebalance": ["rebalance-tuning", "shortcuts-tuning"],
    "Tuning at the default scale": ["tuning"],
}


def refreshed(page: str, records: Records) -> str:
    """Returns the page with a table under each line `<!-- table: NAME -->`, in place of the old one."""
    refuse_unknown((name for _, name in MARKED.findall(page)), TABLES, "table")
    return MARKED.sub(lambda found: f"{found[1]}\n{TABLES[found[2]](records)}\n", page)


def full_tables(records: Records) -> str:
    """Returns the page tables.md. It leaves out those details of which nothing has been run."""
    sections = {counterpart.name: counterpart.table()(records) for counterpart in papers.COUNTERPARTS}
    for title, names in DETAILS.items():
        text = "\n\n".join(TABLES[name](records) for name in names)
        if COUNTS in text:  # only a table that shows an accuracy counts images
            sections[title] = text
    sections["Our tuning"] = papers.our_tuning(records)
    return HEADING + "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())
