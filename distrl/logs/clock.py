"""What a log's times say: the length of a step, the gaps, and any change of rate."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

from distrl.core.arrays import Array
from distrl.core.errors import InputError

# A pause is a gap if it is longer than usual by half a step, and by this many times the jitter.
_JITTERS = 10
# The rate at a row is the median over so many rows. It has changed if it is off by the share beside
# them and by three times the jitter. A real clock wanders more over few rows than over many.
_DRIFTS = {21: 0.2, 201: 0.04}
_WINDOW, _DRIFT_JITTERS = min(_DRIFTS), 3
# Slower stretches that hold less than this share of the rows count as pauses.
_RARE = 0.05
_MOST_CHANGE, _MOST_GAPS, _MOST_REPEATS = 5, 0.2, 0.3


@dataclass(frozen=True)
class Clock:
    """Times are in seconds.

    Attributes:
        gaps: a mask of the rows after which time jumps or goes back.
        step: the usual time between rows; the longest such time if the rate changes.
        durations: how long each row lasts, if the rate changes.
        change: words for that change.
    """

    gaps: Array
    step: float
    durations: Array | None = None
    change: str = ""


def read_clock(times: Array, breaks: Array, column: str) -> Clock | None:
    """`breaks` marks the rows that end an episode. None if no episode has two rows."""
    pauses, within = np.append(np.diff(times), 0), ~breaks
    if not within.any():
        return None
    if (pauses[within] < 0).mean() > _MOST_REPEATS:
        raise InputError(f"{column} goes back from many rows to the next. Sort the rows by time.")
    rows = np.flatnonzero(within & (pauses >= 0))
    lengths = pauses[rows]
    local, slowest = _rates(lengths, _WINDOW)
    jitter = float(np.median(np.abs(lengths - local)))
    usual = np.minimum(local, slowest)
    regular = lengths <= usual + np.maximum(usual / 2, _JITTERS * jitter)
    bunched = np.minimum(lengths[1:], lengths[:-1]) <= np.maximum(lengths[1:], lengths[:-1]) / 4
    repeats = max((lengths == 0).mean(), bunched.sum() / len(rows) / 2)
    if repeats > _MOST_REPEATS or (~regular).sum() > max(_MOST_GAPS * len(rows), _WINDOW):
        raise InputError(
            f"{column} does not rise evenly: many rows share a time, or follow a pause. If each "
            "joint or device has its own row, pivot the table to one row for each time. If the "
            "clock is coarser than the steps, add `time: false` under `log:` in a task file."
        )
    gaps = within.copy()
    gaps[rows[regular]] = False
    rows, lengths, local = rows[regular], lengths[regular], local[regular]
    steady = np.ones(len(rows), bool)
    for window, drift in _DRIFTS.items():
        near, slow = (local, slowest) if window == _WINDOW else _rates(lengths, window)
        if (
            steady & (alike := np.abs(near - slow) <= drift * slow + _DRIFT_JITTERS * jitter)
        ).any():
            steady &= alike
    # The mean, since rounded times have no fair median.
    step = float(f"{lengths[steady].mean():.6g}")
    if steady.all():
        return Clock(gaps, step)
    other = float(np.median(local[~steady]))
    first = np.flatnonzero(steady != steady[0])[0]
    before, after = (step, other) if steady[0] else (other, step)
    change = f"changes its step from {before:.4g} s to {after:.4g} s after {rows[first]:,} rows"
    if not step < _MOST_CHANGE * other:
        raise InputError(f"{column} {change}. Split the log there, and give one part.")
    durations = np.interp(np.arange(len(times)), rows, local)
    durations[rows] = lengths
    return Clock(gaps, step, durations, change)


def _rates(lengths: Array, window: int) -> tuple[Array, float]:
    """The usual pause around each row, and the longest of those that is not rare."""
    local = median_filter(lengths, min(window, len(lengths) | 1), mode="mirror")
    return local, float(np.quantile(local, 1 - _RARE, method="lower"))
