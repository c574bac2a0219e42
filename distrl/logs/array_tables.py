"""Parquet and NPZ files as tables, with an array a row spread over numbered columns."""

import math
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.envs.spaces import MAX_SENSORS
from distrl.logs.columns import find_columns
from distrl.logs.log import MAX_BYTES, MAX_ROWS, LogSpec


def read_parquet(path: Path, spec: LogSpec) -> pd.DataFrame:
    if pq.read_metadata(path).num_rows > MAX_ROWS:
        raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows.")
    # A stored index becomes columns, since it may be what numbers the episodes.
    table = pq.read_table(path).to_pandas(ignore_metadata=True)
    arrays = {}
    for name in _used(list(map(str, table.columns)), spec, path):
        values = table[name].to_numpy()
        if len(values) and isinstance(values[0], np.ndarray):
            if len({np.shape(row) for row in values}) > 1:
                raise InputError(f"{path} is ragged: the rows of '{name}' differ in length.")
            values = np.stack(list(values))
        arrays[name] = values
    return _table(arrays, path)


def read_npz(path: Path, spec: LogSpec) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES:,} bytes.")
    with np.load(path, allow_pickle=False) as file:
        return _table({name: file[name] for name in _used(file.files, spec, path)}, path)


def _used(names: list[str], spec: LogSpec, path: Path) -> list[str]:
    parts = find_columns(names, spec, str(path))
    return list(dict.fromkeys(name for columns in parts.values() for name in columns))


def _table(arrays: dict[str, Array], path: Path) -> pd.DataFrame:
    lengths = {name: len(np.atleast_1d(values)) for name, values in arrays.items()}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"{path} is ragged: {counts} rows. Give each one row a step.")
    columns: dict[str, Array] = {}
    for name, values in arrays.items():
        if (width := math.prod(values.shape[1:])) > MAX_SENSORS:
            raise InputError(
                f"'{name}' in {path} has {width:,} values a step, and the limit is {MAX_SENSORS}. "
                "Pass images through an encoder first."
            )
        flat = values.reshape(lengths[name], width).T
        columns |= {name if width == 1 else f"{name}_{i}": column for i, column in enumerate(flat)}
    table = pd.DataFrame(columns)
    return table.set_axis(table.index + 1).rename_axis("row")
