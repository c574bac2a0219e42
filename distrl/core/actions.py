"""A task's actions as vectors, and the finite menu that policies choose from."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distrl.core.arrays import Array

_LARGEST_GRID = 128


@dataclass(frozen=True)
class Control:
    """One column of an action: every integer, or every real number, from `low` to `high`.

    With `values`, policies choose among those alone.
    """

    low: float
    high: float
    discrete: bool
    values: tuple[float, ...] = ()

    def levels(self, resolution: int) -> Array:
        if self.values:
            return np.array(self.values, dtype=float)
        if self.discrete:
            return np.arange(self.low, self.high + 1)
        return np.unique(np.linspace(self.low, self.high, resolution))

    def features(self, values: Array) -> Array:
        if self.discrete:
            return (values[:, None] == self.levels(0)).astype(float)
        half_range = (self.high - self.low) / 2 or 1.0
        return (values[:, None] - (self.low + self.high) / 2) / half_range


@dataclass(frozen=True)
class ActionSet:
    controls: tuple[Control, ...]

    @cached_property
    def menu(self) -> Array:
        """(choices, controls): a grid, or one control at a time where a grid is too large."""
        resolution = 5 if len(self.controls) == 1 else 3
        levels = [control.levels(resolution) for control in self.controls]
        if math.prod(map(len, levels)) <= _LARGEST_GRID:
            return np.array(list(itertools.product(*levels)), dtype=float)
        rest = np.array([values[(len(values) - 1) // 2] for values in levels], dtype=float)
        moves = [
            np.where(np.arange(len(rest)) == column, value, rest)
            for column, values in enumerate(levels)
            for value in values
        ]
        return np.unique(moves, axis=0)

    def __len__(self) -> int:
        return len(self.menu)

    def features(self, actions: Array) -> Array:
        """Discrete controls one-hot, since their order means nothing; the rest in [-1, 1]."""
        return np.hstack([c.features(actions[:, i]) for i, c in enumerate(self.controls)])

    def nearest(self, actions: Array) -> Array:
        """The menu row closest to each action."""
        menu = self.features(self.menu)
        return np.argmax(2 * self.features(actions) @ menu.T - (menu**2).sum(1), axis=1)

    def holds(self, actions: Array) -> Array:
        """A mask of the actions whose discrete controls are known, and whose others are finite."""
        inside = np.ones(len(actions), bool)
        for control, values in zip(self.controls, actions.T, strict=True):
            if control.discrete:
                inside &= np.isin(values, control.levels(0))
            else:
                inside &= np.isfinite(values)
        return inside
