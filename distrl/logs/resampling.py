"""Longer steps from a log's rows."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.transitions import Transitions

# A step that begins this close to a row, as a share of the row, begins at it.
_SLACK = 1e-3


class Windows:
    """The stretch of rows that each longer step covers. It may begin or end inside a row.

    `shares` has each row's duration as a share of a step. A shorter stretch at an episode's end is
    dropped, unless the task terminated there.
    """

    def __init__(self, rows: Transitions, shares: Array) -> None:
        self._rows, self._shares = rows, np.maximum(shares, 1e-9)
        edges = np.append(0, np.cumsum(self._shares))
        firsts = np.flatnonzero(rows.first_rows)
        ends = np.append(firsts[1:], len(rows))
        spans, terminated = edges[ends] - edges[firsts], rows.terminated[ends - 1]
        slack = _SLACK * self._shares[ends - 1]
        counts = np.where(terminated, np.ceil(spans - slack), np.floor(spans + slack)).astype(int)
        episodes = np.repeat(np.arange(len(firsts)), counts)
        ages = np.arange(len(episodes)) - (np.cumsum(counts) - counts)[episodes]
        self._last = ages == counts[episodes] - 1
        self.terminated = self._last & terminated[episodes]

        def position(times: Array) -> Array:
            exact = np.interp(edges[firsts][episodes] + times, edges, np.arange(len(edges)))
            snapped = np.where(np.abs(exact - exact.round()) <= _SLACK, exact.round(), exact)
            return np.minimum(snapped, ends[episodes])

        start, end = position(ages), position(ages + 1)
        self.last_rows = np.ceil(end).astype(int) - 1
        self.first_rows = np.minimum(start.astype(int), self.last_rows)
        self._start = self.first_rows, (start - self.first_rows)[:, None]
        self._end = self.last_rows, (end - self.last_rows)[:, None]

    def steps(self, actions: Array, rewards: Array) -> Transitions:
        return Transitions(
            self._sensors(*self._start),
            actions,
            rewards,
            self._sensors(*self._end),
            self.terminated,
            self._last & ~self.terminated,
        )

    def total(self, values: Array) -> Array:
        """The sum of each column of `values`, which has a row for each of the log's."""
        before = np.cumsum(values, axis=0) - values
        start, end = (before[row] + part * values[row] for row, part in (self._start, self._end))
        return end - start

    def mean(self, values: Array) -> Array:
        """The mean over time. A value that is held through a step is kept to the last digit."""
        shares = self._shares[:, None]
        mean = (self.total(values * shares) / self.total(shares)).clip(values.min(0), values.max(0))
        changes = np.cumsum(np.diff(values, axis=0, prepend=values[:1]) != 0, axis=0)
        held = changes[self.first_rows] == changes[self.last_rows]
        return np.where(held, values[self.first_rows], mean)

    def longest_held(self, values: Array) -> tuple[Array, float]:
        """Each step's commonest discrete values, and the share of all time that they cover."""
        chosen = values[self.first_rows]
        covered = np.zeros(chosen.shape)
        for control, column in enumerate(values.T):
            for value in np.unique(column):
                share = self.mean((column == value)[:, None] * 1.0)[:, 0]
                chosen[share > covered[:, control], control] = value
                covered[:, control] = np.maximum(covered[:, control], share)
        return chosen, float(covered.mean(0).min()) if len(covered) else 1.0

    def _sensors(self, rows: Array, parts: Array) -> Array:
        """Interpolated, but not a count, nor across a jump such as that of an angle that wraps."""
        seen = self._rows.observations
        before, after = seen[rows], self._rows.next_observations[rows]
        jumps = (np.abs(after - before) > np.ptp(seen, axis=0) / 2) | (seen == seen.round()).all(0)
        parts = np.where(jumps, parts.round(), parts)
        return (1 - parts) * before + parts * after
