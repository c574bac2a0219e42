"""Parquet, NPZ and HDF5 files as tables, in which a wide array becomes numbered columns."""

import json
import math
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.extras import import_extra
from distrl.envs.spaces import MAX_SENSORS
from distrl.logs.columns import (
    Table,
    find_columns,
    names_a_device,
    refuse_interleaved,
    used_columns,
)
from distrl.logs.log import MAX_BYTES, MAX_ROWS, LogSpec

# For each of a file's arrays: the number of values a row, and a function that reads it.
_Arrays = Mapping[str, tuple[int, Callable[[], Array]]]


def read_parquet(path: Path, spec: LogSpec) -> Table:
    file = pq.ParquetFile(path)
    check_rows(file.metadata.num_rows, path)

    def column(name: str) -> tuple[int, Callable[[], Array]]:
        def read() -> Array:
            return file.read([name]).column(0).to_pandas().to_numpy()

        def read_lists() -> Array:
            cells = file.read([name]).column(0).combine_chunks()
            given, flat = cells.is_valid().to_numpy(False), cells
            while _is_list(flat.type):
                if len(flat.value_lengths().drop_null().unique()) > 1:
                    raise InputError(f"{path} is ragged: the rows of '{name}' differ in length.")
                flat = flat.flatten()
            values = flat.to_numpy(False).reshape(given.sum(), width)
            return pd.DataFrame(values, np.flatnonzero(given)).reindex(range(len(given))).to_numpy()

        if not _is_list(file.schema_arrow.field(name).type):
            return 1, read
        batches = (batch.column(0).drop_null() for batch in file.iter_batches(64, columns=[name]))
        first = next((batch[:1] for batch in batches if len(batch)), None)
        while first is not None and _is_list(first.type):
            first = first.flatten()
        width = len(first or [None])
        return width, read_lists

    # A stored index is among these, and may be what numbers the episodes.
    table = table_of_arrays({name: column(name) for name in file.schema_arrow.names}, spec, path)
    # distrl's own exports name their numbered columns in the attributes that pandas stores.
    attributes = json.loads((file.schema_arrow.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
    labels = {f"obs_{n}": name for n, name in enumerate(attributes.get("sensor_names", ()))}
    return replace(table, labels=labels | table.labels)


def _is_list(kind: Any) -> bool:
    return hasattr(kind, "value_type") and not pa.types.is_dictionary(kind)


def read_npz(path: Path, spec: LogSpec) -> Table:
    with zipfile.ZipFile(path) as archive:
        _check_bytes(sum(member.file_size for member in archive.infolist()), path)
    with np.load(path, allow_pickle=False) as file:

        def array(name: str) -> tuple[int, Callable[[], Array]]:
            try:
                values = file[name]
            except ValueError:
                # It holds Python objects, which matters only if it plays a part.
                return 1, lambda: file[name]
            return math.prod(values.shape[1:]), lambda: values

        return table_of_arrays({name: array(name) for name in file.files}, spec, path)


def read_hdf5(path: Path, spec: LogSpec, transposed: bool = False) -> Table:
    """Read HDF5 with a dataset for each part (D4RL), or for each part and episode (d3rlpy).

    MATLAB writes its arrays `transposed`.
    """
    h5py = import_extra("h5py", "hdf5", "An HDF5 log")
    with h5py.File(path, "r") as file:
        datasets: dict[str, Any] = {}
        file.visititems(
            lambda name, item: datasets.update({name: item} if hasattr(item, "shape") else {})
        )
        if any(getattr(dataset, "external", None) for dataset in datasets.values()):
            raise InputError(f"{path} takes its values from other files. Save them in it.")
        if {"columns", "num_episodes"} <= datasets.keys():
            _check_bytes(sum(dataset.nbytes for dataset in datasets.values()), path)
            datasets = _joined_episodes(datasets)

        def array(dataset: Any) -> tuple[int, Callable[[], Array]]:
            shape = dataset.shape[::-1] if transposed else dataset.shape
            shape = shape[1:] if transposed and len(shape) > 1 and shape[0] == 1 else shape

            def read() -> Array:
                check_rows(shape[0], path)
                _check_bytes(dataset.nbytes, path)
                return (dataset[()].T if transposed else dataset[()]).reshape(shape)

            return math.prod(shape[1:]), read

        return table_of_arrays(
            {name: array(each) for name, each in datasets.items() if each.shape}, spec, path
        )


def _joined_episodes(datasets: dict[str, Any]) -> dict[str, Array]:
    """Join d3rlpy's datasets, which are KEY_N for episode N, or KEY_N_M for a tuple's members."""

    def rows(key: str) -> Array:
        members = [datasets[key]] if key in datasets else []
        while f"{key}_{len(members)}" in datasets:
            members.append(datasets[f"{key}_{len(members)}"])
        return np.hstack([np.reshape(member, (len(member), -1)) for member in members])

    numbers = range(int(datasets["num_episodes"][()]))
    lengths = [len(datasets[f"rewards_{number}"]) for number in numbers]
    terminated = np.zeros(sum(lengths), bool)
    terminated[np.cumsum(lengths) - 1] = [datasets[f"terminated_{n}"][()] for n in numbers]
    return {
        **{
            key: np.concatenate([rows(f"{key}_{number}") for number in numbers])
            for key in ("observations", "actions", "rewards")
        },
        "terminated": terminated,
        "episode": np.repeat(numbers, lengths),
    }


def check_rows(rows: int, path: Path) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows.")


def _check_bytes(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES:,} bytes.")


def table_of_arrays(arrays: _Arrays, spec: LogSpec, path: Path) -> Table:
    """The table of those arrays that play a part."""
    spread = {
        name: [f"{name}_{i}" for i in range(width)] if 1 < width <= MAX_SENSORS else [name]
        for name, (width, _) in arrays.items()
    }
    parts, formula = find_columns([n for names in spread.values() for n in names], spec, str(path))
    used, columns, lengths = set(used_columns(parts)), dict[str, Array](), dict[str, int]()
    for name, (width, read) in arrays.items():
        if used.isdisjoint(spread[name]):
            continue
        if width > MAX_SENSORS:
            raise InputError(
                f"'{name}' in {path} has {width:,} values a step, and the limit is {MAX_SENSORS}. "
                "Pass images through an encoder first."
            )
        lengths[name] = len(values := np.atleast_1d(read()))
        columns |= dict(zip(spread[name], values.reshape(len(values), width).T, strict=True))
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"{path} is ragged: {counts} rows. Give each one row a step.")
    rows, others = pd.DataFrame(columns).infer_objects(), {}
    unused = [name for name in arrays if name not in lengths] + [
        n for n in columns if n not in used
    ]
    for name in unused:
        if name in arrays and arrays[name][0] == 1 and names_a_device(name):
            # What plays no part may be unreadable.
            with suppress(ValueError, TypeError, OSError, InputError):
                others[name] = pd.Series(np.ravel(arrays[name][1]())[:1000])
    refuse_interleaved(pd.DataFrame(others), str(path))
    return Table(
        str(path), rows.set_axis(rows.index + 1).rename_axis("row"), parts, unused, formula
    )
