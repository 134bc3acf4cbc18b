"""What people call their splits: in a table's cells, and in the names of folders and files."""

import re

from data_prep.photos.listing import SPLITS
from data_prep.photos.names import folded

SPELLINGS = {
    "train": "train|training|trn",
    "validation": "val|valid|validate|validation|validating|crossval|dev|eval|evaluation",
    "test": "test|testing|tst",
}
SPLIT_WORD = re.compile(
    f"(?:{'|'.join(f'(?P<{split}>{words})' for split, words in SPELLINGS.items())})"
    "(?:set|data|dataset|image|img|list|label)?s?"
)
NUMBERED = {"0": "train", "1": "validation", "2": "test"}  # as Waterbirds, CelebA and SubpopBench have them


def words_of(name: str) -> list[str]:
    """
    >>> words_of("seg_TrainSet2017")
    ['seg', 'train', 'set', '2017']
    """
    return re.findall(r"[^\W\d_]+|\d+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))


def split_in(name: str) -> str:
    """The one split that a folder's or a file's name speaks of, or "".

    >>> [split_in(name) for name in ("Testing", "val_annotations", "train_test_split", "restrain")]
    ['test', 'validation', '', '']
    """
    found = {match.lastgroup or "" for word in words_of(name) if (match := SPLIT_WORD.fullmatch(word))}
    return found.pop() if len(found) == 1 else ""


def split_called(cell: str) -> str:
    """The split that a whole cell names, or "".

    >>> [split_called(cell) for cell in ("Training set", "ID test", "not test")]
    ['train', 'id_test', '']
    """
    words = words_of(cell)
    if "_".join(words) in SPLITS:
        return "_".join(words)
    match = SPLIT_WORD.fullmatch("".join(words))
    return (match and match.lastgroup) or ""
