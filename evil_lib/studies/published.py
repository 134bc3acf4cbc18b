"""The papers' own figures, from published.json."""

import json
from functools import cache
from pathlib import Path

import pandas as pd

# For each of our settings, the nearest column. EVIL has no full-colored MNIST, so its average stands in.
EVIL_COLUMNS = {"rotated": "RMNIST", "colored": "CMNIST", "full-colored digits": "Average", "PACS": "PACS"}
SFP_COLUMNS = {
    "full-colored backgrounds": "Full-colored-mnist",
    "objects on colours": "Colored-object",
    "objects on scenes": "Scene-object",
}


@cache
def published(name: str) -> pd.DataFrame:
    """A row a method, in percent."""
    table = json.loads(Path(__file__).with_suffix(".json").read_bytes())["tables"][name]
    return pd.DataFrame.from_dict(table["rows"], orient="index", columns=table["columns"])


def published_gain(name: str, column: str, method: str, baseline: str) -> float:
    values = published(name)[column]
    return round(values[method] - values[baseline], 2)
