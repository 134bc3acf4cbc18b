"""Names for the rows of a table, so that unlike runs never share one."""

import pandas as pd

from data_prep.support.errors import InputError

Spelt = tuple[tuple[str, str], ...]  # options, and their values as text
Named = tuple[str, Spelt]  # a dataset or a method, with the options that tell it from others


def label(name: str, options: Spelt) -> str:
    spelt = ", ".join(map("=".join, options))
    return f"{name} ({spelt})" if name and spelt else name or spelt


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
    return table
