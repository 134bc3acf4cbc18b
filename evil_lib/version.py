"""Which code is running: the number of its release, and a hash of its source."""

import hashlib
import uuid
from functools import cache
from pathlib import Path

__version__ = "0.1.0"

LIBRARY = Path(__file__).parent
# Editing these cannot change what a run stores, so it does not empty the cache.
PRESENTATION = ("cli", "lessons", "plots", "studies", "sweeps", "tables", "theory")


def _source_files() -> dict[str, tuple[int, int]]:
    """Returns when each file of the training code was last changed, and its size, by its path."""
    stamps = {}
    for package in (LIBRARY.with_name("data_prep"), LIBRARY):
        for path in sorted(package.rglob("*.py")):
            place = path.relative_to(LIBRARY.parent)
            hidden = any(name.startswith(".") for name in place.parts)
            if not hidden and place.parts[1].removesuffix(".py") not in PRESENTATION:
                stamps[place.as_posix()] = path.stat().st_mtime_ns, path.stat().st_size
    return stamps


_AS_IMPORTED = _source_files()


@cache
def source_hash() -> str:
    """Returns a hash of the training code that this process runs, which is part of a cached run's key.

    The files are read when it is first asked for. If one has been edited since the import, they no longer
    say what is running, and the hash is one that no other process will have.
    """
    digest = hashlib.sha256()
    for name in _source_files():
        digest.update(name.encode() + (LIBRARY.parent / name).read_bytes())
    if _source_files() != _AS_IMPORTED:
        digest.update(uuid.uuid4().bytes)
    return digest.hexdigest()
