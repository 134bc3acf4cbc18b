"""What preparing a dataset came across."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from data_prep.support.errors import InputError

SHOWN = 10  # entries of a list, outside JSON
MISSING = "there is no such file"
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


class Verdict(NamedTuple):
    """On one image."""

    digest: str = ""  # of its decoded pixels; empty if it cannot be used
    mode: str = ""
    problem: str = ""
    levels: Sequence[float] = ()  # the range of its values, if it has more than eight bits
    thumbnail: str = ""  # by which its copies are found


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

    def add(self, verdicts: Iterable[tuple[str, Verdict]]) -> None:
        for file, verdict in verdicts:
            if verdict.problem:
                (self.truncated if verdict.digest else self.unreadable).append(Skipped(file, verdict.problem))
            if verdict.mode not in ("", "RGB"):
                self.converted[verdict.mode] += 1

    def refuse_unreadable(self, among: str) -> None:
        if self.unreadable:
            commonest = Counter(entry.reason for entry in self.unreadable).most_common(1)[0][0]
            cause = LIKELY_CAUSES.get(commonest, "they were damaged in copying, or are in another format")
            lines = [f"Cannot read {len(self.unreadable):,} of {among}:", *first_few(self.unreadable)]
            raise InputError(
                "\n  ".join(lines) + f"\nMost likely {cause}. Mend them, or leave them out with "
                "skip_unreadable=true. With that, `evil inspect --json` lists them all."
            )

    def record(self) -> dict[str, Any]:
        """What a run keeps of these."""
        if_any = {
            "truncated": [entry.item for entry in self.truncated],
            "groups": self.groups,
            "subjects": self.subjects,
            "left_out": dict(Counter(entry.reason for entry in self.left_out)),
            "ignored_columns": list(self.ignored_columns),
        }
        return {
            "skipped": dict(Counter(entry.reason for entry in self.skipped)),
            "unreadable": [entry.item for entry in self.unreadable],
        } | {name: value for name, value in if_any.items() if value}

    def about_left_out(self) -> str:
        """
        >>> Findings(left_out=[Skipped("a.png", "copies of test images")]).about_left_out()
        'Left out of training: 1 (copies of test images), such as a.png.'
        """
        reasons = Counter(entry.reason for entry in self.left_out)
        counts = " and ".join(f"{count:,} ({reason})" for reason, count in reasons.items())
        return f"Left out of training: {counts}, such as {self.left_out[0].item}." if counts else ""

    def about_groups(self) -> str:
        """
        >>> Findings(groups="class", ignored_columns=["site"]).about_groups()
        'Worst-group accuracy is only by class. Ignored columns: site.'
        """
        groups = f"Worst-group accuracy is {'only ' * (self.groups == BY_CLASS)}by {self.groups}."
        ignored = f"Ignored columns: {', '.join(first_few(self.ignored_columns))}."
        return " ".join([groups] * bool(self.groups) + [ignored] * bool(self.ignored_columns))


def first_few(entries: Sequence[object], shown: int = SHOWN) -> list[str]:
    """
    >>> first_few("abcde", 2)
    ['a', 'b', 'and 3 more']
    """
    more = [f"and {len(entries) - shown:,} more"] if len(entries) > shown else []
    return [*map(str, entries[:shown]), *more]
