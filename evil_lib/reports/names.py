"""Names for the rows of a table, so that unlike runs never share one."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from data_prep.support.errors import InputError

Spelt = tuple[tuple[str, str], ...]  # options, and their values as text
Named = tuple[str, Spelt]  # a dataset or a method, with the options that tell it from others
BY_SEED = {"data_seed", "data"}  # DomainBed's protocol gives each seed its own split


def label(name: str, options: Spelt) -> str:
    spelt = ", ".join(map("=".join, options))
    return f"{name} ({spelt})" if name and spelt else name or spelt


def varying(options: Iterable[Mapping[str, Any]]) -> set[str]:
    first, *others = list(options) or [{}]
    return {name for other in others for name in {*first, *other} if first.get(name) != other.get(name)}


def read_config(cell: object) -> dict[str, Any]:
    """The content of a cell of the column `config`. A row that is not of a run has none."""
    return json.loads(cell) if isinstance(cell, str) else {}


def shared_config(rows: Iterable[Mapping[str, Any]]) -> str:
    """The column `config` for a mean of these rows: what is true of them all."""
    first, *others = (read_config(row.get("config")) for row in rows)
    return json.dumps({k: v for k, v in first.items() if all(other.get(k) == v for other in others)})


def one_row_each(table: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """A tidy table with one row for each method, seed and `keys`.

    A method's name takes in its variant and, unless that is a key, its test domain. A run that is listed
    twice counts once, and rows that would still be pooled are refused.
    """
    table = table.reset_index(drop=True)
    table = table[~table.drop(columns=["image", "seconds"], errors="ignore").astype(str).duplicated()]
    for column, prefix in {"variant": "", "test_domain": "test_domain="}.items():
        if column in table and column not in keys and table[column].nunique(dropna=False) > 1:
            names = zip(table.method, table[column], strict=True)
            table = table.assign(method=[m if pd.isna(v) else f"{m} ({prefix}{v})" for m, v in names])
    identities = table.filter(["method", "seed", *keys])
    if "seed" in table and len(repeated := identities[identities.duplicated()]):
        shared = ", ".join(f"{name}={value}" for name, value in repeated.iloc[0].dropna().items())
        raise InputError(
            f"Several rows have {shared}, and would be pooled. Keep one, or name them apart, as in "
            "table.assign(method='evil, wider'). To choose among a search's trials, use compare."
        )
    if {"config", "method"} <= set(table):  # tables that were made apart and then joined have no variants
        kinds = table.filter(["method", *keys, "config"]).dropna(subset="config").drop_duplicates()
        for _, rows in kinds.groupby(list(kinds.columns[:-1]), dropna=False):
            if len(rows) > 1 and (unlike := varying(map(read_config, rows.config)) - BY_SEED):
                raise InputError(
                    f"The rows of {rows.method.iloc[0]} differ in {', '.join(sorted(unlike))}, and would be "
                    "pooled. Make one table from all the runs, or name them apart."
                )
    return table
