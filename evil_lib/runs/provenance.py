"""What a run was made with."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import torch

import data_prep
from data_prep.support.errors import file_errors
from data_prep.support.files import user_path
from evil_lib.devices import has_bf16
from evil_lib.version import __version__

LIBRARY = Path(__file__).parents[1]
# Editing these cannot change what a run stores, so it does not empty the cache.
PRESENTATION = ("cli", "lessons", "plots", "studies", "sweeps", "tables", "theory")


@cache
def source_hash() -> str:
    digest = hashlib.sha256()
    for package in (Path(data_prep.__file__).parent, LIBRARY):
        for path in sorted(package.rglob("*.py")):
            parts = path.relative_to(package).parts
            if parts[0] not in PRESENTATION and not any(part.startswith(".") for part in parts):
                digest.update("/".join(parts).encode() + path.read_bytes())
    return digest.hexdigest()


def file_hash(name: str) -> str:
    with file_errors(f"read the weights {name}"):
        status = user_path(name).stat()  # first, as `resolve` has an error of its own for a loop of links
        return _content_hash(user_path(name).resolve(), status.st_ctime_ns, status.st_size)


@cache
def _content_hash(path: Path, *_stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def provenance(device: torch.device, weights: str | None, precision: str) -> dict[str, Any]:
    return {
        **({"weights": file_hash(weights)} if weights else {}),
        "version": __version__,
        "source": source_hash(),
        "torch": str(torch.__version__),
        "device": device.type,
        "precision": str(torch.get_default_dtype()).removeprefix("torch."),
        **({"bf16": has_bf16(device)} if precision == "bf16" else {}),  # whether it was really used
        "threads": torch.get_num_threads(),
    }


# Hash the code as it was imported, not as it may have been edited by the first run.
source_hash()
