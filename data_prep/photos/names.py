"""Names of files, classes and domains, which differ in case and Unicode form between systems."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from data_prep.support.errors import unknown

INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))


def printable(name: object) -> str:
    """A file's name may hold bytes that are not UTF-8, and control characters."""
    text = str(name)
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def folded(name: str) -> str:
    """Equal for names that a person takes for the same."""
    visible = unicodedata.normalize("NFKC", name).casefold().translate(INVISIBLE)
    return " ".join(visible.split())


def spelt(name: str) -> str:
    """As `folded`, but with its letter case."""
    return " ".join(unicodedata.normalize("NFKC", name).translate(INVISIBLE).split())


def cased_letters(names: Iterable[str]) -> set[str]:
    """The names, folded, that are there twice, and differ in the case of a letter that stands alone.

    >>> sorted(cased_letters(["A", "a", "letter_B", "letter_b", "Cat", "cat", "Type c", "TYPE C"]))
    ['a', 'letter_b']
    """
    lone = re.compile(r"(?<![^\W\d_])[^\W\d_](?![^\W\d_])")
    shapes = Counter(lone.sub(lambda letter: letter[0].lower(), name) for name in set(map(spelt, names)))
    return {folded(name) for name, count in shapes.items() if count > 1}


def index_names(names: Iterable[str], cased: Collection[str] = ()) -> tuple[tuple[str, ...], dict[str, int]]:
    """The distinct names in order, each in its commonest spelling, and the index of every spelling.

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


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """Sets of names that differ in punctuation or case alone, as `dog` and `dog.` do."""
    alike = defaultdict(list)
    for name in names:
        if any(symbol.isalpha() for symbol in name):  # 1.5, 15 and -15 are different numbers
            alike["".join(c for c in folded(name) if unicodedata.category(c)[0] not in "PZ")].append(name)
    return [same for same in alike.values() if len(same) > 1]


def find_name(kind: str, wanted: str, names: Sequence[str]) -> int:
    for index, name in enumerate(names):
        if folded(name) == folded(wanted):
            return index
    raise unknown(kind, wanted, names)
