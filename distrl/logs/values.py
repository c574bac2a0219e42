"""A table's columns as checked numbers."""

import re

import numpy as np
import pandas as pd

from distrl.core.arrays import LARGEST_VALUE, Array
from distrl.core.errors import InputError
from distrl.logs.columns import FLAG_WORDS, Table
from distrl.logs.dates import elapsed_seconds
from distrl.logs.names import plain

_MOST_GUESSED_VALUES = 32
_SECONDS = {
    "ns|nsecs?|nanoseconds": 1e-9,
    "[uμ]s|usecs?|micros|microseconds": 1e-6,
    "ms|msecs?|millis|milliseconds": 1e-3,
    "s|secs?|seconds": 1.0,
    "mins?|minutes": 60.0,
    "h|hrs?|hours": 3600.0,
    "days?": 86400.0,
}
# Unix time, in seconds, from 2001 to 2096.
_EPOCH = 1e9, 4e9
# A spreadsheet's count of days from 2000 to 2100, and the steps in seconds that loggers are set to.
_SERIAL = 36526, 73051
_ROUND_STEPS = (
    0.01,
    0.02,
    0.05,
    0.1,
    0.2,
    0.5,
    1,
    2,
    5,
    10,
    15,
    20,
    30,
    60,
    120,
    300,
    600,
    900,
    3600,
)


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


def times(table: Table) -> Array:
    """The time column in seconds."""
    name = table.parts["time"][0]
    column = table.rows[name]
    if pd.api.types.is_numeric_dtype(column):
        stamps = column.to_numpy(float, na_value=np.nan)
        _require(np.isfinite(stamps)[:, None], table, [name], "a finite number")
        return (stamps - stamps[0]) * _unit(table.time_unit or name, stamps, table)
    seconds = elapsed_seconds(column).to_numpy(float, na_value=np.nan)
    wanted = "a number, or a time such as 2024-03-31 14:05:09.5, 31.03.2024 14:05:09 or 14:05:09.5"
    _require(np.isfinite(seconds)[:, None], table, [name], wanted)
    return seconds


def _unit(name: str, stamps: Array, table: Table) -> float:
    """The seconds in the unit that ends `name`, or else in that which makes Unix times of them."""
    for pattern, seconds in _SECONDS.items():
        if re.search(rf"(?:^|[_(])(?:{pattern})\)?$", plain(name)):
            return seconds
    serial = len(stamps) > 1 and _SERIAL[0] < stamps[0] < _SERIAL[1]
    if serial and np.isclose(np.median(np.diff(stamps)) * 86400, _ROUND_STEPS, 0.005).any():
        raise InputError(
            f"{place(table, 0)}: the time {stamps[0]} may count seconds, or days as a spreadsheet "
            "does. Add `time_unit: s` or `time_unit: days` under `log:` in a task file."
        )
    return next((s for s in (1e-3, 1e-6, 1e-9) if _EPOCH[0] < stamps[0] * s < _EPOCH[1]), 1.0)


def are_discrete(actions: Array) -> bool:
    whole = bool((actions == actions.round()).all())
    return whole and max(len(np.unique(column)) for column in actions.T) <= _MOST_GUESSED_VALUES


def place(table: Table, row: int) -> str:
    return f"{table.file}, {table.rows.index.name} {table.rows.index[row]}"


def _require(valid: Array, table: Table, names: list[str], what: str) -> None:
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        raise InputError(
            f"{place(table, row)}: '{names[column]}' is {table.rows[names[column]].iloc[row]}, and "
            f"must be {what}. Mend or drop the row."
        )
