"""What a dataset holds, for a terminal, for JSON and for Jupyter."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any

import pandas as pd
import torch

from data_prep.benchmark import Benchmark, Split
from data_prep.findings import Findings, Skipped, first_few
from data_prep.photos import depth
from data_prep.photos.decode import Reading
from data_prep.photos.index import ImageIndex
from data_prep.photos.scan import Scan
from data_prep.preview import domain_grids, examples
from data_prep.samples import Samples, samples_html


@dataclass(frozen=True, eq=False, repr=False)
class Inventory:
    """`counts` has a row a domain and a column a class. `as_dict` is what `evil inspect --json` prints."""

    title: str
    counts: pd.DataFrame
    findings: Findings
    pictures: dict[str, Samples]  # a few of each domain

    @staticmethod
    def of_benchmark(data: Benchmark) -> "Inventory":
        counts = _count([*data.splits.values(), *data.further.values()], data.domains, data.classes)
        pictures = {name: Samples.of(name, split, data.classes) for name, split in examples(data).items()}
        return Inventory(repr(data), counts, data.findings, pictures)

    @staticmethod
    def of_index(index: ImageIndex) -> "Inventory":
        if isinstance(scan := index.scan, Scan) and (
            deep := [each.levels for each in scan.verdicts if each.levels]
        ):
            # No split is drawn yet, so the samples are shown on the scale of all images.
            scan.files = replace(scan.files, reading=Reading(2, depth.fitted_scale(depth.joined(deep))))
        readable, domains, classes = index.gather(index.rows, streamed=True), index.domains, index.classes
        grids = domain_grids(readable, domains, len(classes))
        pictures = {name: Samples.of(name, split, classes) for name, split in grids.items()}
        title = (
            f"{index.listing.name} from the {index.listing.source}: {len(readable):,} readable images, "
            f"{len(classes):,} classes, {len(domains):,} domain{'s' * (len(domains) > 1)}. "
        ) + f"{index.listing.note} {index.findings.about_groups()}".strip()
        return Inventory(title, _count([readable], domains, classes), index.findings, pictures)

    def as_dict(self) -> dict[str, Any]:
        findings = self.findings
        return {
            "classes": list(self.counts.columns),
            "domains": list(self.counts.index),
            "counts": self.counts.to_dict(orient="index"),
            "duplicates": [list(same) for same in findings.duplicates],
            "unreadable": [entry._asdict() for entry in findings.unreadable],
            "truncated": [entry._asdict() for entry in findings.truncated],
            "skipped": [entry._asdict() for entry in findings.skipped],
            "converted": dict(findings.converted),
            "groups": findings.groups,
            "subjects": findings.subjects,
            "ignored_columns": list(findings.ignored_columns),
        }

    def _sections(self) -> dict[str, list[str]]:
        findings = self.findings
        absent = [
            f"{domain} has no {_some(list(row.index[row == 0]))}"
            for domain, row in self.counts.iterrows()
            if not row.all()
        ]
        sections = {
            "Classes missing from a domain": first_few(absent),
            "Unreadable": first_few(findings.unreadable),
            "Truncated, and used as far as they go": first_few(findings.truncated),
            "Duplicates across domains or splits": first_few([*map(" = ".join, findings.duplicates)]),
            "Left out of training": _by_reason(findings.left_out),
            "Images stay in one split if they share": [findings.subjects] if findings.subjects else [],
            "Skipped": _by_reason(findings.skipped),
            "Converted to RGB": [f"{count:,} from mode {mode}" for mode, count in findings.converted.items()],
        }
        return {heading: lines for heading, lines in sections.items() if lines}

    def __repr__(self) -> str:
        lists = [f"{heading}:\n  " + "\n  ".join(lines) for heading, lines in self._sections().items()]
        table = self.counts.T.to_string(max_rows=70, max_cols=12)
        return "\n\n".join([self.title, table, *(lists or ["No duplicates, and nothing skipped."])])

    def _repr_html_(self) -> str:
        lists = "".join(
            f"<b>{heading}</b><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"
            for heading, lines in self._sections().items()
        )
        table = self.counts.to_html(max_rows=20, max_cols=20)
        # The classes tell MathJax that a dollar sign in a name is not mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self.title)}</p>'
            f"{samples_html(self.pictures.values())}{table}{lists}</div>"
        )


def _count(splits: Sequence[Split], domains: Sequence[str], classes: Sequence[str]) -> pd.DataFrame:
    cells = torch.cat([split.domains * len(classes) + split.labels for split in splits])
    counts = cells.bincount(minlength=len(domains) * len(classes)).reshape(-1, len(classes))
    return pd.DataFrame(counts.numpy(), list(domains), list(classes))


def _some(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def _by_reason(skipped: Sequence[Skipped]) -> list[str]:
    return [
        f"{reason} ({count:,}): {_some([entry.item for entry in skipped if entry.reason == reason])}"
        for reason, count in Counter(entry.reason for entry in skipped).items()
    ]
