"""Reading the tables and JSON files that come with a set."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd


def read_columns(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """As text, so that no name is taken for a number or for a missing value."""
    table = pd.read_csv(
        path, usecols=lambda name: name in columns, dtype=object, na_filter=False, encoding="utf-8"
    )
    if missing := [name for name in columns if name not in table]:
        raise KeyError(missing[0])
    if table.empty:
        raise ValueError("it has no rows")
    return table


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
