"""A table's columns as checked numbers."""

import numpy as np
import pandas as pd

from distrl.core.arrays import LARGEST_VALUE, Array
from distrl.core.errors import InputError
from distrl.logs.columns import FLAG_WORDS, Table


def numbers(table: Table, names: list[str]) -> Array:
    columns = table.rows[names].apply(pd.to_numeric, errors="coerce")
    values = columns.to_numpy(float, na_value=np.nan)
    limited = np.abs(values) <= LARGEST_VALUE
    _require(limited, table, names, f"a finite number, at most {LARGEST_VALUE:g} in size")
    return np.ascontiguousarray(values)


def flags(table: Table, name: str) -> Array:
    column = table.rows[name]
    if pd.api.types.is_string_dtype(column):
        column = column.str.strip().str.lower().replace(FLAG_WORDS)
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    _require(np.isin(values, (0, 1))[:, None], table, [name], "true or false")
    return values == 1


def times(table: Table, name: str) -> Array:
    """Numbers as they are; dates and times of day as seconds since the first."""
    column = table.rows[name]
    if pd.api.types.is_numeric_dtype(column):
        return numbers(table, [name])[:, 0]
    if not pd.api.types.is_timedelta64_dtype(column):
        dates = pd.to_datetime(column, errors="coerce", format="ISO8601", utc=True)
        column = dates if dates.notna().any() else pd.to_timedelta(column, errors="coerce")
    wanted = "a number, or a time written as 2024-03-31 14:05:09.5 or 14:05:09.5"
    _require(column.notna().to_numpy()[:, None], table, [name], wanted)
    return (column - column.iloc[0]).dt.total_seconds().to_numpy()


def place(table: Table, row: int) -> str:
    return f"{table.file}, {table.rows.index.name} {table.rows.index[row]}"


def _require(valid: Array, table: Table, names: list[str], what: str) -> None:
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        raise InputError(
            f"{place(table, row)}: '{names[column]}' is {table.rows[names[column]].iloc[row]}, and "
            f"must be {what}. Mend or drop the row."
        )
