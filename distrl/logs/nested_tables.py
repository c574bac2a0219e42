"""JSON and MATLAB files, whose table may lie among other fields."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io.matlab import MatReadError, loadmat, matfile_version

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.logs.array_tables import check_rows, read_hdf5, table_of_arrays
from distrl.logs.columns import Table
from distrl.logs.log import LogSpec

_HDF5_VERSION = 2


def read_json(path: Path, spec: LogSpec) -> Table:
    return _table(json.loads(path.read_bytes()), spec, path)


def read_json_lines(path: Path, spec: LogSpec) -> Table:
    lines = path.read_bytes().splitlines()
    return _table([json.loads(line) for line in lines if line.strip()], spec, path)


def read_matlab(path: Path, spec: LogSpec) -> Table:
    try:
        if matfile_version(path)[0] == _HDF5_VERSION:
            return read_hdf5(path, spec, transposed=True)
        variables = loadmat(path, simplify_cells=True)
    except (MatReadError, TypeError, IndexError) as error:
        raise InputError(f"{path} is not a MATLAB file that can be read: {error}.") from error
    return _table({k: v for k, v in variables.items() if not k.startswith("__")}, spec, path)


def _table(document: Any, spec: LogSpec, path: Path) -> Table:
    if not (found := list(_columns(document, ""))):
        raise InputError(f"{path} holds neither a list of records nor a list for each column.")
    # Columns are named from the field that holds the longest of them.
    home, _, longest = max(found, key=lambda column: len(column[2]))
    check_rows(len(longest), path)
    found.sort(key=lambda column: column[0] == home)
    arrays = {}
    for field, name, cells in found:
        shape = next((_shape(cell) for cell in cells if _is_given(cell)), ())
        read = partial(_stacked, cells, shape, name, path)
        arrays[(field + name).removeprefix(home)] = int(np.prod(shape)), read
    return table_of_arrays(arrays, spec, path)


def _columns(node: Any, field: str) -> Iterator[tuple[str, str, Any]]:
    """Each list of values: the field that holds it, its name, and its cells."""
    if isinstance(node, list) and node and all(isinstance(item, dict) for item in node):
        yield from ((field, str(k), v.tolist()) for k, v in pd.json_normalize(node).items())
    elif isinstance(node, dict):
        for name, item in node.items():
            if isinstance(item, dict) and item and all(key.isdigit() for key in item):
                # pandas writes a column as an object with the rows' numbers for keys.
                yield field, name, list(item.values())
            elif inner := list(_columns(item, f"{field}{name}.")):
                yield from inner
            elif isinstance(item, list) or (isinstance(item, np.ndarray) and item.ndim):
                yield field, name, item


def _is_given(cell: Any) -> bool:
    return cell is not None and not (isinstance(cell, float) and np.isnan(cell))


def _shape(cell: Any) -> tuple[int, ...]:
    return np.array(cell, object).shape


def _stacked(cells: Any, shape: tuple[int, ...], name: str, path: Path) -> Array:
    if isinstance(cells, np.ndarray) and cells.dtype != object:
        return cells
    if not shape:
        return pd.Series(cells).to_numpy()
    if any(_is_given(cell) and _shape(cell) != shape for cell in cells):
        raise InputError(f"{path} is ragged: the rows of '{name}' differ in length.")
    return np.array([cell if _is_given(cell) else np.full(shape, np.nan) for cell in cells], float)
