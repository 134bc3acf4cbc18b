"""What the names of files, folders, classes and splits say, however people spell them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from data_prep.support.errors import InputError, printable, unknown

INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
SPLITS = ("train", "validation", "test", "ood_validation", "id_test")
SPLIT_WORD = re.compile(
    "(?:(?P<train>train|training|trn)"
    "|(?P<validation>val|valid|validate|validation|validating|crossval|dev|eval|evaluation)"
    "|(?P<test>test|testing|tst))"
    "(?:set|data|dataset|image|img|list|label)?s?"
)
NUMBERED_SPLITS = {"0": "train", "1": "validation", "2": "test"}  # as Waterbirds and CelebA have them
SUBJECT_IN_PATH = re.compile(r"(?<![a-z])(patient|subject|participant|lesion|video|sub(?=-))[ _-]?0*(\d+)")
MISSING_VALUES = {"na", "n/a", "#n/a", "<na>", "nan", "null"}


def spelt(name: str) -> str:
    """Returns the name without invisible characters or extra spaces, in one Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).translate(INVISIBLE).split())


def folded(name: str) -> str:
    """Returns a form that is equal for names that a person takes for the same, such as Cat and cat."""
    return spelt(name).casefold()


def plain(name: str) -> str:
    """Returns only the letters and digits, so that `Real World` and `real_world` are equal."""
    return re.sub(r"[\W_]", "", folded(name))


def words_of(name: str) -> list[str]:
    """Returns the words and numbers of a name, in lower case.

    >>> from data_prep.photos.names import words_of
    >>> words_of("seg_TrainSet2017")
    ['seg', 'train', 'set', '2017']
    """
    return re.findall(r"[^\W\d_]+|\d+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def cased_letters(names: Iterable[str]) -> set[str]:
    """Returns the names, folded, that are there twice and differ in the case of a letter that stands alone.

    >>> from data_prep.photos.names import cased_letters
    >>> sorted(cased_letters(["A", "a", "letter_B", "letter_b", "Cat", "cat", "Type c", "TYPE C"]))
    ['a', 'letter_b']
    """
    lone = re.compile(r"(?<![^\W\d_])[^\W\d_](?![^\W\d_])")
    shapes = Counter(lone.sub(lambda letter: letter[0].lower(), name) for name in set(map(spelt, names)))
    return {folded(name) for name, count in shapes.items() if count > 1}


def cased_folders(labels_by_parent: Iterable[set[str]]) -> set[str]:
    """Returns the classes, folded, that lie side by side in two cases: as letters, or in every parent."""
    always: dict[str, bool] = {}
    letters: set[str] = set()
    for labels in labels_by_parent:
        letters |= cased_letters(labels)
        for name, count in Counter(map(folded, {spelt(label) for label in labels})).items():
            always[name] = always.get(name, True) and count > 1
    return letters | {name for name, everywhere in always.items() if everywhere}


def index_names(names: Iterable[str], cased: Collection[str] = ()) -> tuple[tuple[str, ...], dict[str, int]]:
    """Returns the distinct names in order, each in its commonest spelling, and the index of every spelling.

    Letter case counts only for the names that are in `cased` when folded.
    """
    spellings = Counter(names)
    key_of = {name: (folded(name), spelt(name) if folded(name) in cased else "") for name in spellings}
    usual: dict[tuple[str, str], str] = {}
    for name in sorted(spellings, key=lambda name: (-spellings[name], name)):
        usual.setdefault(key_of[name], printable(unicodedata.normalize("NFC", name.strip())))
    keys = sorted(usual)
    if all(key[0].isdecimal() for key in keys):
        keys.sort(key=lambda key: int(key[0]))
    position = {key: index for index, key in enumerate(keys)}
    return tuple(usual[key] for key in keys), {name: position[key] for name, key in key_of.items()}


def find_name(kind: str, wanted: str, names: Sequence[str]) -> int:
    """Returns the index of `wanted` among the names, in any letter case."""
    for index, name in enumerate(names):
        if folded(name) == folded(wanted):
            return index
    raise unknown(kind, wanted, names)


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """Returns the sets of names that differ in punctuation or case alone, as `dog` and `dog.` do."""
    alike = defaultdict(list)
    for name in names:
        if any(symbol.isalpha() for symbol in name):  # 1.5, 15 and -15 are different numbers
            alike["".join(c for c in folded(name) if unicodedata.category(c)[0] not in "PZ")].append(name)
    return [same for same in alike.values() if len(same) > 1]


def stray_words(names: Collection[str]) -> list[str]:
    """Returns the few names that are not numbers, where most are."""
    words = sorted(name for name in names if not re.fullmatch(r"-?[\d.,]+", name))
    return words if 2 * len(words) < len(names) else []


def refuse_unclear_labels(owner: str, labels: Collection[str]) -> None:
    """Refuses cells that list several labels or mark a missing one: each would become a class of its own."""
    if missing := [word for word in stray_words(labels) if folded(word) in MISSING_VALUES]:
        raise InputError(f"{owner} has the label {missing[0]!r} among numbers. Label or remove those rows.")
    parts = {label: frozenset(re.findall(r"[^\s,;|\[\]{}()'\"]+", folded(label))) for label in sorted(labels)}
    distinct, counts = set(parts.values()), Counter(part for each in parts.values() for part in each)
    # Few words make many labels, most of which are another label and a word more. `sea otter` beside
    # `otter` is only a name.
    extended = sum(any(each - {part} in distinct for part in each) for each in distinct)
    combined = len(counts) < len(distinct) < 2 * extended
    for label, each in parts.items():
        listed = re.search(r"[;|]|^[\[{].*,", label) and any(counts[part] > 1 for part in each)
        if len(each) > 1 and (combined or listed or all(frozenset([part]) in distinct for part in each)):
            raise InputError(
                f"{owner} gives an image several labels, as in {label!r:.80}, but each image must have one "
                "class. Make a column for the label that you want. If that is one name, join it with _."
            )


def split_in(name: str) -> str:
    """Returns the one split that a folder's or a file's name speaks of, or "".

    >>> from data_prep.photos.names import split_in
    >>> [split_in(name) for name in ("Testing", "val_annotations", "train_test_split", "restrain")]
    ['test', 'validation', '', '']
    """
    found = {match.lastgroup or "" for word in words_of(name) if (match := SPLIT_WORD.fullmatch(word))}
    return found.pop() if len(found) == 1 else ""


def split_called(cell: str) -> str:
    """Returns the split that a whole cell names, or "".

    >>> from data_prep.photos.names import split_called
    >>> [split_called(cell) for cell in ("Training set", "ID test", "not test")]
    ['train', 'id_test', '']
    """
    words = words_of(cell)
    if "_".join(words) in SPLITS:
        return "_".join(words)
    match = SPLIT_WORD.fullmatch("".join(words))
    return (match and match.lastgroup) or ""


def name_splits(cells: Mapping[str, str], advice: str = "") -> dict[str, str]:
    """Returns the split that each distinct cell stands for. `cells` are by their place, in words."""
    distinct = set(cells.values())
    numbered = NUMBERED_SPLITS if distinct >= NUMBERED_SPLITS.keys() else {}
    splits = {cell: numbered.get(cell) or split_called(cell) for cell in distinct}
    for where, cell in cells.items():
        if not splits[cell]:
            if cell.isdecimal():
                advice = f" Numbers are read only if they are 0, 1 and 2: train, validation, test.{advice}"
            raise InputError(f"{where}: {unknown('split', cell, SPLITS)}{advice}")
    return splits


def holds_splits(path: Path) -> bool:
    """Returns whether a file's name says that it is a table of the images' splits.

    >>> from pathlib import Path
    >>> from data_prep.photos.names import holds_splits
    >>> [holds_splits(Path(name)) for name in ("list_eval_partition.txt", "splits.csv", "train_split.csv")]
    [True, True, False]
    """
    words = {word.removesuffix("s") for word in words_of(path.stem)}
    named = "partition" in words or ("split" in words and not split_in(path.stem))
    return named and path.suffix.lower() in TABLE_SUFFIXES and not path.name.startswith(".")


def subject_in_path(path: str, label: str, domain: str) -> str:
    """Returns the subject that a path names, or "". A class or a domain is not a subject.

    >>> from data_prep.photos.names import subject_in_path
    >>> subject_in_path("video1/ill/Patient07_3.png", label="ill", domain="video1")
    'patient 7'
    """
    for word, number in SUBJECT_IN_PATH.findall(path.lower()):
        if word not in f"{label} {domain}".lower():
            return f"{word} {number}"
    return ""
