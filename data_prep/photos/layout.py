"""Listing a user's folder. Its classes come from subfolders, from tables in it, or from the files' names."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from data_prep.findings import Skipped, first_few
from data_prep.photos import shapes
from data_prep.photos.columns import NoLabelsError, TableOptions
from data_prep.photos.folder import MISPLACED, NO_IMAGE, walk
from data_prep.photos.listing import FOLDER, ONLY_DOMAIN, Listing
from data_prep.photos.names import folded, printable
from data_prep.photos.shapes import Picture
from data_prep.photos.sheet import TABLE_SUFFIXES, NoTableError
from data_prep.photos.split_names import split_in, words_of
from data_prep.photos.table import Tables, holds_splits
from data_prep.support.errors import InputError

OF_LABELS = {"metadata", "label", "labels", "annotation", "annotations"}  # words in the name of such a table
FROM_NAMES = "Classes from the files' names."


def list_folder(root: Path, options: TableOptions) -> Listing:
    return _Layout(root, options).listing()


class _Layout:
    def __init__(self, root: Path, options: TableOptions) -> None:
        self.root, self.options, self.found = root, options, Tables(root, options)
        self.skipped: list[Skipped] = []
        paths = walk(root, self.skipped, options.skip_unreadable)
        self.pictures = [Picture("/".join(parts), parts[:-1]) for parts in paths]
        self.marks: dict[str, str] = {}  # by path, the splits that lie inside the top folders
        self._arrange(self.pictures)
        if options.edition > 1:
            self._find_inner_splits()
        self.tables = self._find_tables()
        self.read: list[Path] = []
        self.siblings: dict[str, set[str]] = defaultdict(set)  # the classes in each folder

    def _arrange(self, pictures: Iterable[Picture]) -> None:
        self.tops = shapes.by_top_folder(pictures)
        self.nested = shapes.with_class_folders(self.tops)
        self.splits = shapes.split_folders(self.tops, self.nested)

    def _find_inner_splits(self) -> None:
        pictures = [each for inside in self.tops.values() for each in inside]
        if self.splits:
            swapped = shapes.domains_inside(self.tops, self.splits)
            if not any(self._is_test_domain(each.folders[0]) for each in swapped):
                return
            pictures = swapped
        pictures, self.marks = shapes.inner_splits(pictures)
        if self.marks:
            self._arrange(pictures)

    def listing(self) -> Listing:
        subjects = self._subjects()
        asked = bool(self.options.columns.keys() - {"subject"}) or self.options.image_root is not None
        given = self._from_tables(asked)
        if asked and not given:
            raise InputError(
                f"{self.root} holds no table of labels, which the options given are for. Name one."
            )
        if self.splits or self.nested:
            self._from_domains_or_splits(given)
        elif not given:
            self._from_one_level()
        records = self.found.records
        if not records:
            self._refuse()
        self._add_subjects(subjects)
        for path in self.marks.keys() & records.keys():
            records[path].setdefault("split", self.marks[path])
        places = {(row.get("split"), row["domain"]) for row in records.values()}
        splits = {split or self.splits.get(domain) for split, domain in places}
        leaves_one_out = bool(self.marks) and len({domain for _, domain in places}) > 1
        if "test" not in splits and "validation" in dict(places) and not leaves_one_out:
            for row in (row for row in records.values() if row.get("split") == "validation"):
                row["split"] = "test"
            self.found.notes.append("Its validation images are the test set.")
        if unread := [each for each, split in self.tables.items() if split or _speaks_of_labels(each)]:
            self.found.concerns.append(
                f"{printable(unread[0].name)} is not read, because the folders give the classes. "
                "To use the tables, set image_root or label_column, or name the table in place of the folder."
            )
        listing = self.found.listing(printable(self.root.resolve().name), FOLDER)
        used = {printable(table.relative_to(self.root).as_posix()) for table in self.read}
        skipped = [entry for entry in self.skipped if entry.item not in used] + self.found.skipped
        skipped += [
            Skipped(printable(each.path), MISPLACED) for each in self.pictures if each.path not in records
        ]
        cased = {*shapes.cased_folders(self.siblings.values()), *(listing.cased if self.read else ())}
        return replace(listing, skipped=skipped, cased=cased)

    def _subjects(self) -> dict[str, str]:
        """A table may say whose each image is, even where the folders give the classes."""
        subjects = {}
        for table in list(self.tables):
            cells, nothing_else = self.found.subjects_in(table)
            subjects |= cells
            if nothing_else and (self.nested or (len(self.tops) > 1 and not self.splits)):
                del self.tables[table]
        return subjects

    def _add_subjects(self, subjects: Mapping[str, str]) -> None:
        """The table may give any ending of a file's path, with or without its suffix."""
        for path, row in self.found.records.items() if subjects else ():
            parts = folded(path).split("/")
            endings = ["/".join(parts[at:]) for at in range(len(parts))]
            names = (name for ending in endings for name in (ending, ending.rpartition(".")[0]))
            row.setdefault("subject", next((subjects[name] for name in names if name in subjects), ""))
        if self.options.names_subjects and not any(row.get("subject") for row in self.found.records.values()):
            raise InputError(
                f"No table in {self.root} has the subject_column {self.options.subject_column!r} for its images."
            )

    def _find_tables(self) -> dict[Path, str]:
        """Those near the top that may list images, each with the split that its folder or name gives."""
        tables = {}
        for entry in self.skipped:
            path = Path(entry.item)
            if entry.reason == NO_IMAGE and path.suffix.lower() in TABLE_SUFFIXES and len(path.parts) <= 2:
                folder, split = path.parent.name, split_in(path.stem)
                notes = path.suffix.lower() == ".txt" and not (split or _speaks_of_labels(path))
                if not (notes or holds_splits(path)) and (
                    folder not in self.tops or not folder or split_in(folder)
                ):
                    tables[self.root / path] = split or split_in(folder)
        return tables

    def _from_tables(self, asked: bool) -> set[str]:
        """The splits that tables give. Where the folders give domains and classes, tables only fill gaps."""
        by_split = {table: split for table, split in self.tables.items() if split}
        if len(self.nested) > 1 and not asked:
            flat = {split for top, split in self.splits.items() if top not in self.nested}
            return self._read({table: split for table, split in by_split.items() if split in flat})
        if "train" in (given := self._read(by_split)) or (self.nested and given):
            return given
        no_classes = asked or len(self.tops) < 2 or self.splits
        whole = [table for table, split in self.tables.items() if not split]
        whole = [table for table in whole if _speaks_of_labels(table)] or (whole if no_classes else [])
        if len(whole) > 1:
            names = ", ".join(printable(table.name) for table in whole)
            raise InputError(f"{self.root} holds several tables: {names}. Name one in place of the folder.")
        return given | self._read(dict.fromkeys(whole, "train"), marked=bool(given))

    def _read(self, tables: Mapping[Path, str], marked: bool = True) -> set[str]:
        rows = {}
        for table, split in tables.items():
            del self.tables[table]
            try:
                rows[table] = self.found.read(table)
            except (NoTableError, NoLabelsError) as error:
                if split == "train" and isinstance(error, NoLabelsError):
                    raise
                self.found.concerns.append(f"a table is left out. {error}")
        # DomainNet's lists are called sketch_train.txt, sketch_test.txt and so on.
        domains = {table: " ".join(w for w in words_of(table.stem) if not split_in(w)) for table in rows}
        several = len({domains[table] for table in rows if tables[table] == "train"}) > 1
        for table in rows:
            domain = (several and domains[table]) or ONLY_DOMAIN
            self.found.add(table, rows[table], domain=domain, split=tables[table] if marked else "")
        self.read += rows
        return {tables[table] for table in rows}

    def _from_domains_or_splits(self, given: Collection[str]) -> None:
        tops = [top for top in self.splits if self.splits[top] not in given]
        tops = tops if given else list(dict.fromkeys([*tops, *self.nested]))
        labels = {top: [each.subfolder for each in self.tops[top]] for top in tops if top in self.nested}
        for top in sorted(set(tops) - labels.keys(), key=lambda top: self.splits[top] != "train"):
            known = {folded(label) for each in labels.values() for label in each}
            known |= {folded(row["label"]) for row in self.found.records.values()}
            names = shapes.classes_in_names(self.tops[top])
            if names and (self.splits[top] == "train" or known & set(map(folded, names))):
                labels[top] = names
                self.found.notes += [FROM_NAMES] * (FROM_NAMES not in self.found.notes)
        if deeper := shapes.deeper_classes(each for top in labels for each in self.tops[top]):
            shown = printable(", ".join(first_few(deeper, 3)))
            if self.options.edition > 1 and (self.splits or len(labels) > 1):
                raise InputError(
                    f"Every class in {self.root} has the subfolders {shown}, so it is not clear which level "
                    "holds the classes. For split/domain/class, name a test_domain. Otherwise list the "
                    "images in a CSV of path and label."
                )
        splits = {top: self.splits.get(top, "") for top in labels}
        training = [top for top in splits if splits[top] == "train"]
        for top, split in splits.items():
            place = {"domain": top}
            if given or (split and len(splits) == 1):
                place = {"domain": ONLY_DOMAIN, "split": split}
            elif split == "validation" and "test" in splits.values() and not self._is_test_domain(top):
                place = {"domain": training[0] if len(training) == 1 else top, "split": split}
            self._add(top, self.tops[top], labels[top], **place)

    def _from_one_level(self) -> None:
        """The top folders are classes. If the files' names are, and a test domain is asked for, domains."""
        tops = {top: pictures for top, pictures in self.tops.items() if top or len(self.tops) == 1}
        names = {top: shapes.classes_in_names(pictures) for top, pictures in tops.items()}
        by_name = bool(tops) and all(names.values())
        if by_name and (len(tops) == 1 or self.options.test_domain is not None):
            for top, pictures in tops.items():
                self._add(top, pictures, names[top], domain=top if len(tops) > 1 else ONLY_DOMAIN)
            self.found.notes.append(FROM_NAMES)
        elif len(tops) > 1:
            for top, pictures in tops.items():
                self._add("", pictures, [top] * len(pictures), domain=ONLY_DOMAIN)
            if by_name and len(set.intersection(*map(set, names.values()))) > 1:
                self.found.concerns.append(
                    "its folders are read as classes. If they are domains, and the classes are in the files' "
                    "names, name one of them as the test_domain."
                )

    def _add(self, parent: str, pictures: Sequence[Picture], labels: Iterable[str], **place: str) -> None:
        for picture, label in zip(pictures, labels, strict=True):
            if label:
                self.found.records.setdefault(picture.path, {"path": picture.path, "label": label, **place})
                self.siblings[parent].add(label)

    def _is_test_domain(self, top: str) -> bool:
        return folded(top) == folded(self.options.test_domain or "")

    def _refuse(self) -> None:
        if not self.tops:
            raise InputError(f"{self.root} has no images. Check the path.")
        example = printable(next(iter(self.tops.values()))[0].path)
        raise InputError(
            f"Nothing in {self.root} gives the classes of its images, such as {example}: they lie too near "
            "the top. Put each class in a folder, or name a CSV of path and label in place of the folder."
        )


def _speaks_of_labels(table: Path) -> bool:
    return bool(OF_LABELS.intersection(words_of(table.stem)))
