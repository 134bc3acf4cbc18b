"""Which column of a table holds the path, the label, the domain, the group and the split."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

from data_prep.photos.index import NO_COLUMN, OwnOptions, PhotoOptions
from data_prep.photos.names import folded, printable
from data_prep.support.errors import InputError, unknown
from data_prep.support.options import option

# The headings of each role, in ranks. A lower rank counts only if the table has none of a higher one.
HEADINGS = {
    "path": (
        "path",
        "file filename filepath image imagepath",
        "img imgpath imgfile imgfilename imgname imagefile imagefilename imagename fname filenames filepaths "
        "paths images pixelvalues",
        "imageid imgid fileid",
        "id name x",
    ),
    "label": (
        "label",
        "class",
        "y target category labels classname labelname categoryname",
        "classid labelid categoryid",
        "diagnosis dx",
    ),
    "domain": ("domain", "environment"),
    "group": ("group", "place a background attribute spurious confounder"),
    "split": ("split", "partition subset set usage"),
}
# Whose image it is, from the widest: a patient may have several lesions. A word with a star has other
# meanings, and counts only before "id" or the like.
SUBJECTS = (
    "patient pat* pt* subject subj participant person* individual* volunteer donor animal* speaker signer "
    "writer case* lesion specimen slide wsi* study* studyinstance* exam* series* seriesinstance* video vid* "
    "clip* sequence* seq*"
)
UNKNOWN = {"", "-", "?", "-1", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "unknown"}
NUMBER_WORDS = "id ids uid uuid no nr num number name code key index idx"


class NoLabelsError(InputError):
    """The table names images, and not their classes."""


@dataclass(frozen=True)
class TableOptions(OwnOptions):
    path_column: str | None = option(None, "The heading of a table's files; found by name if unset")
    label_column: str | None = option(None, "The heading of its classes")
    domain_column: str | None = option(None, "The heading of its domains, or none")
    group_column: str | None = option(None, "The heading of what else varies, such as the scene, or none")
    split_column: str | None = option(None, "The heading of its splits, or none")
    image_root: str | None = option(None, "The folder that a table's paths start from")

    def __post_init__(self) -> None:
        for role, heading in self.columns.items():  # without a header, the columns are numbered
            if type(heading) is int:
                object.__setattr__(self, f"{role}_column", str(heading))
        super().__post_init__()

    @property
    def columns(self) -> dict[str, str]:
        """The headings that the user chose, by role."""
        chosen = {role: getattr(self, f"{role}_column") for role in HEADINGS}
        if self.names_subjects:
            chosen["subject"] = self.subject_column
        return {role: heading for role, heading in chosen.items() if heading is not None}


TABLE_OPTIONS = {entry.name for entry in fields(TableOptions)} - {*PhotoOptions.names(), "preparation"}


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", folded(heading))


def candidates(headings: Sequence[str], chosen: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role that has any, the places of the columns that may play it."""
    names = [plain(heading) for heading in headings]
    found = {
        role: [at for at, heading in enumerate(headings) if heading.strip() == wanted and wanted]
        or [at for at, name in enumerate(names) if name == plain(wanted) and name]
        for role, wanted in chosen.items()
    }
    free = {at: name for at, name in enumerate(names) if not any(at in each for each in found.values())}
    if "x" in names and "y" in names and len(names) > 2:  # a position in the image
        free = {at: name for at, name in free.items() if name not in ("x", "y")}
    if "y" not in names:  # only beside `y` is `a` the attribute
        free = {at: name for at, name in free.items() if name != "a"}
    for role, ranks in HEADINGS.items():
        # A table that has domains is complete, so its further columns are not guessed at.
        complete = role in ("group", "split") and found["domain"] and "domain" not in chosen
        by_rank = (
            [at for at in free if free[at] in rank.split()] for rank in ranks[: 1 if complete else None]
        )
        found.setdefault(role, next(filter(None, by_rank), []))
    return {role: places for role, places in found.items() if places}


def find_columns(
    owner: object, headings: Sequence[str], chosen: Mapping[str, str], path: int | None, needed: str = "label"
) -> dict[str, int]:
    """The place of each role. `path` is that of the images, where the cells show it."""
    found, shown = candidates(headings, chosen), [printable(heading) for heading in headings if heading]
    for role, wanted in chosen.items():
        if role not in found and (folded(wanted) not in NO_COLUMN or role in ("path", "label")):
            error = NoLabelsError if role == "label" else InputError
            raise error(f"{owner}: {unknown(f'{role}_column', wanted, shown)}")
    sure = any(plain(headings[at]) in " ".join(HEADINGS["path"][:2]).split() for at in found.get("path", []))
    if path is not None and "path" not in chosen and not sure:
        found["path"] = [path]
    for role, places in found.items():
        if len(places) > 1:
            names = " and ".join(repr(headings[at]) for at in places[:2])
            raise InputError(
                f"{owner} has two columns that could be the {role}: {names}. "
                f"Keep one, or choose with {role}_column."
            )
    columns = {role: places[0] for role, places in found.items()}
    if needed not in columns and len(rest := unused(headings, columns)) == 1:
        columns[needed] = rest[0]
    for role in ("path", needed):
        if role not in columns:
            raise NoLabelsError(
                f"{owner} has no {role} column. Name one with {role}_column: {', '.join(shown)}."
            )
    return columns


def subject_columns(headings: Sequence[str], columns: Mapping[str, int], options: OwnOptions) -> list[int]:
    """The places of the columns that say whose image it is, the widest first."""
    if not options.finds_subjects or "subject" in columns:
        return [columns["subject"]] if options.finds_subjects else []
    # A subject may also be the group. As the label or the domain, it is what the user splits by.
    free = [at for at in range(len(headings)) if at == columns.get("group") or at not in columns.values()]
    ranks = {at: rank for at in free if (rank := _subject_rank(headings[at])) is not None}
    return sorted(ranks, key=ranks.__getitem__)


def _subject_rank(heading: str) -> int | None:
    """
    >>> [_subject_rank(each) for each in ("Patient ID", "case_no", "case", "patient_age")]
    [0, 14, None, None]
    """
    name = plain(heading)
    stems = {name.removesuffix(word) for word in NUMBER_WORDS.split() if name.endswith(word)}
    ranks = (at for at, word in enumerate(SUBJECTS.split()) if word == name or word.rstrip("*") in stems)
    return next(ranks, None)


def subject_of(cells: Sequence[str]) -> str:
    """The first cell that is known. An image with none stands alone."""
    known = (f"{at} {cell}" for at, cell in enumerate(cells) if folded(cell) not in UNKNOWN)
    return next(known, "").removesuffix(".0")


def unused(headings: Sequence[str], columns: Mapping[str, int]) -> list[int]:
    """A column with no heading does not count: pandas and R write their row numbers so."""
    return [at for at, heading in enumerate(headings) if heading and at not in columns.values()]
