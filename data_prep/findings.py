"""What preparing a dataset came across, and the inventory that shows it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, NamedTuple

import pandas as pd
from PIL import Image

from data_prep.decode import MISSING, ImageNotes
from data_prep.preview import Caption, Cell, ContactSheet
from data_prep.support.errors import InputError, first_few

BY_CLASS = "class"  # the groups of a test set in which nothing else is known to vary
LIKELY_CAUSES = {
    MISSING: "the paths start from another folder (see image_root), a link is broken, or files are missing",
    "Permission denied": "you may not open these files, or a folder above them",
}


class Skipped(NamedTuple):
    item: str  # a file, a folder, a row or an annotation
    reason: str

    def __str__(self) -> str:
        return f"{self.item}: {self.reason}"


@dataclass(frozen=True)
class Findings:
    skipped: list[Skipped] = field(default_factory=list)  # no samples: hidden files, crowds, tiny objects
    unreadable: list[Skipped] = field(default_factory=list)  # left out only if the user says so
    duplicates: Sequence[Sequence[str]] = ()  # sets of copies of one picture that span domains or splits
    converted: Counter[str] = field(default_factory=Counter)  # how many had each mode other than RGB
    truncated: list[Skipped] = field(default_factory=list)  # used as far as they can be decoded
    groups: str = ""  # what the groups of worst-group accuracy are, as in "class and place"
    ignored_columns: Sequence[str] = ()  # of a table
    group_names: Sequence[str] = ()  # of the values of `Split.attributes`, if they have names
    subjects: str = ""  # what tells whose images they are, as in "patient_id"
    left_out: list[Skipped] = field(default_factory=list)  # so that no split shares with a later one

    def add(self, decoded: Iterable[tuple[str, ImageNotes]]) -> None:
        """Notes which of these files were unreadable, truncated or converted."""
        for file, notes in decoded:
            if notes.problem:
                (self.truncated if notes.digest else self.unreadable).append(Skipped(file, notes.problem))
            if notes.mode not in ("", "RGB"):
                self.converted[notes.mode] += 1

    def refuse_unreadable(self, among: str) -> None:
        if self.unreadable:
            commonest = _reasons(self.unreadable).most_common(1)[0][0]
            cause = LIKELY_CAUSES.get(commonest, "they were damaged in copying, or are in another format")
            lines = [f"Cannot read {len(self.unreadable):,} of {among}:", *first_few(self.unreadable)]
            raise InputError(
                "\n  ".join(lines) + f"\nMost likely {cause}. Mend them, or leave them out with "
                "skip_unreadable=true. With that, `evil inspect --json` lists them all."
            )

    def record(self) -> dict[str, Any]:
        """Returns what a run keeps of these findings."""
        always = {"skipped": dict(_reasons(self.skipped)), "unreadable": [e.item for e in self.unreadable]}
        if_any = {
            "truncated": [entry.item for entry in self.truncated],
            "groups": self.groups,
            "subjects": self.subjects,
            "left_out": dict(_reasons(self.left_out)),
            "ignored_columns": list(self.ignored_columns),
        }
        return always | {name: value for name, value in if_any.items() if value}

    def about_left_out(self) -> str:
        """Returns a sentence on the images that were left out of training, if there are any.

        >>> from data_prep.findings import Findings, Skipped
        >>> Findings(left_out=[Skipped("a.png", "copies of test images")]).about_left_out()
        'Left out of training: 1 (copies of test images), such as a.png.'
        """
        counts = " and ".join(f"{count:,} ({reason})" for reason, count in _reasons(self.left_out).items())
        return f"Left out of training: {counts}, such as {self.left_out[0].item}." if counts else ""

    def about_groups(self) -> str:
        """Returns a sentence on the groups, and one on any ignored columns, which might hold better ones.

        >>> from data_prep.findings import Findings
        >>> Findings(groups="class", ignored_columns=["site"]).about_groups()
        'Worst-group accuracy is only by class. Ignored columns: site.'
        """
        by = "only by" if self.groups == BY_CLASS else "by"
        words = f"Worst-group accuracy is {by} {self.groups}." if self.groups else ""
        if self.ignored_columns:
            words += f" Ignored columns: {', '.join(first_few(self.ignored_columns))}."
        return words.strip()


@dataclass(frozen=True, eq=False, repr=False)
class Inventory:
    """What a dataset holds, for a terminal, for JSON and for Jupyter."""

    title: str
    counts: pd.DataFrame  # a row for each domain, and a column for each class
    findings: Findings
    pictures: dict[str, dict[int, Image.Image]]  # a few samples, by domain and then by label

    def contact_sheet(self) -> ContactSheet:
        """Returns the samples, with a row for each class and a column for each domain."""
        names = [Cell(captions=[Caption(name, f"domain {at}")]) for at, name in enumerate(self.pictures)]
        rows = [[Cell(), *names]]
        for label in sorted({label for column in self.pictures.values() for label in column}):
            name = Cell(captions=[Caption(self.counts.columns[label], f"class {label}")])
            rows.append([name, *(Cell(column.get(label)) for column in self.pictures.values())])
        return ContactSheet(rows)

    def as_dict(self) -> dict[str, Any]:
        """Returns what `evil inspect --json` prints."""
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
        absent = {domain: list(row.index[row == 0]) for domain, row in self.counts.iterrows()}
        gaps = [f"{domain} has no {_some(classes)}" for domain, classes in absent.items() if classes]
        sections = {
            "Classes missing from a domain": first_few(gaps),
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
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(self.title)}</p>'
            f"{self.contact_sheet().html()}{self.counts.to_html(max_rows=20, max_cols=20)}{lists}</div>"
        )


def _reasons(entries: Sequence[Skipped]) -> Counter[str]:
    return Counter(entry.reason for entry in entries)


def _some(names: Sequence[str]) -> str:
    return ", ".join(first_few(names, 3))


def _by_reason(skipped: Sequence[Skipped]) -> list[str]:
    return [
        f"{reason} ({count:,}): {_some([entry.item for entry in skipped if entry.reason == reason])}"
        for reason, count in _reasons(skipped).items()
    ]
