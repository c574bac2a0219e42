"""A task's actions as vectors, and the finite menu that policies choose from."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distrl.core.arrays import Array

MAX_MENU = 128


@dataclass(frozen=True)
class Control:
    """One column of an action: every integer, or every real number, from `low` to `high`."""

    low: float
    high: float
    discrete: bool

    def levels(self, resolution: int) -> Array:
        if self.discrete:
            return np.arange(self.low, self.high + 1)
        return np.unique(np.linspace(self.low, self.high, resolution))

    def features(self, values: Array) -> Array:
        if self.discrete:
            return (values[:, None] == np.arange(self.low, self.high + 1)).astype(float)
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
        if math.prod(map(len, levels)) <= MAX_MENU:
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
