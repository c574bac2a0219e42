"""Tables in which sensors and commands have rows of their own, as ROS and PlotJuggler write."""

from dataclasses import replace

import numpy as np
import pandas as pd

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.logs import values
from distrl.logs.columns import FLAGS, Table

# With fewer empty cells than this share of a column, they are faults.
_SPARSE = 0.3
# A message that comes within this share of a step belongs to the step's start.
_LATENCY = 0.1
# A sensor that reports regularly has stopped if it misses this many reports.
_MISSED, _FEWEST_REPORTS = 10, 20


def has_topics(filled: pd.DataFrame, parts: dict[str, list[str]]) -> bool:
    """`filled` marks the cells that hold a value."""
    if not (parts["time"] and len(filled)) or parts["next_observations"]:
        return False
    shares = filled[parts["observations"] + parts["actions"]].mean()
    return bool(0 < shares.min() <= 1 - _SPARSE)


def aligned(table: Table, discrete: bool | None) -> Table:
    """One row for each report of the fastest sensor. Each value holds until its next."""
    rows, parts = table.rows, table.parts
    if not has_topics(rows.notna(), parts):
        return table
    times = values.times(table)
    rows = rows.assign(**{n: rows[n].mask(rows[n] == "").ffill() for n in parts["episode"]})
    restarts = np.zeros(len(rows), bool)
    # One topic may follow the whole of another, so time has restarted only if a topic's own has.
    for name in parts["observations"] + parts["actions"]:
        if (np.diff(times[rows[name].notna()]) < 0).any():
            restarts[1:] = np.diff(times) < -np.ptp(times) * 0.01
    pieces = [
        _aligned(replace(table, rows=rows.iloc[piece]), times[piece], discrete)
        for number in np.split(np.arange(len(rows)), np.flatnonzero(restarts))
        for piece in [number[np.argsort(times[number], kind="stable")]]
    ]
    note = "Its sensors and commands were aligned by time, and each value held until its next."
    return replace(table, rows=pd.concat(pieces), notes=(*table.notes, note))


def _aligned(table: Table, times: Array, discrete: bool | None) -> pd.DataFrame:
    rows, parts = table.rows, table.parts
    ticks = rows[rows[parts["observations"]].count().idxmax()].notna().to_numpy()
    if (ticks.sum() < 2) or not rows[parts["observations"] + parts["actions"]].count().all():
        raise InputError(
            f"{values.place(table, 0)} starts a stretch that lacks a sensor or a command. Sort the "
            "rows by time, or drop the stretch."
        )
    result, starts = rows[ticks].copy(), times[ticks]
    step = float(np.median(np.diff(starts)))
    lengths = np.minimum(np.append(np.diff(starts), step), 2 * step)
    known = np.ones(len(starts), bool)
    events = [name for part in FLAGS for name in parts[part]]
    totals = [] if table.formula else parts["reward"]
    for name in rows.columns.drop(parts["time"] + parts["episode"]):
        given = replace(table, rows=rows[filled := rows[name].notna().to_numpy()])
        when = times[filled]
        if name in events + totals:
            what = values.flags(given, name) if name in events else values.numbers(given, [name])
            owners = (np.searchsorted(starts, when, "right") - 1).clip(0)
            sums = np.bincount(owners, what.ravel(), len(starts))
            result[name] = sums > 0 if name in events else sums
            continue
        what = values.numbers(given, [name])[:, 0]
        if not len(what):
            raise InputError(f"{table.file} has nothing under '{name}'.")
        acts = name in parts["actions"]
        latest = np.searchsorted(when, starts + (0.5 if acts else _LATENCY) * lengths, "right") - 1
        known &= latest >= 0
        if acts and not (values.are_discrete(what[:, None]) if discrete is None else discrete):
            result[name] = _applied(when, what, starts, starts + lengths, what[latest])
        else:
            result[name] = what[latest]
        if name in parts["observations"] and len(pauses := np.diff(when)) >= _FEWEST_REPORTS:
            short, usual, long = np.quantile(pauses, [0.25, 0.5, 0.75])
            known &= (starts - when[latest] <= _MISSED * usual) | (long > 2 * short)
    return result[known]


def _applied(when: Array, what: Array, starts: Array, ends: Array, midway: Array) -> Array:
    """Each step's mean command, or the one that held for all of the step but the latency."""
    areas = np.append(0, np.cumsum(what[:-1] * np.diff(when)))
    first, last = ((np.searchsorted(when, at, "right") - 1).clip(0) for at in (starts, ends))
    area = areas[last] + what[last] * (ends - when[last])
    area -= areas[first] + what[first] * (starts - when[first])
    mean = np.divide(area, ends - starts, out=midway.copy(), where=ends > starts)
    change = np.maximum(np.abs(midway - what[first]), np.abs(midway - what[last]))
    held = (np.abs(mean - midway) <= _LATENCY * change) | np.isclose(mean, midway)
    return np.where(held, midway, mean.clip(what.min(), what.max()))
