"""A task's actions as vectors, their features, and their discretisation."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distrl.core.affine import Affine, side_by_side, standardising
from distrl.core.arrays import Array

_LARGEST_GRID = 128
_MOST_CONTROLS_TO_DISCRETISE = 2
# A task is large once its sensors times its controls reach this.
_LARGE_TASK = 32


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
    def continuous(self) -> bool:
        """Whether every control takes any real number in its range."""
        return not any(control.discrete or control.values for control in self.controls)

    @property
    def suits_discretising(self) -> bool:
        """Whether discretised actions are worth learning: they are the only choice, or few."""
        return not self.continuous or len(self.controls) <= _MOST_CONTROLS_TO_DISCRETISE

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        low, high = np.array([(control.low, control.high) for control in self.controls], float).T
        return low, high

    @cached_property
    def menu(self) -> Array:
        """(choices, controls): a grid, or one control at a time where a grid is too large.

        These are the discretised actions. The name is part of the released interface, and format 1
        does not store them with its policies, so they must never change.
        """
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

    @cached_property
    def discretised_features(self) -> Array:
        return self.features(self.menu)

    def workload(self, sensors: int) -> float:
        """From 0 to 1: the share of a large task's training that a task of this size needs."""
        return min(1.0, sensors * len(self.controls) / _LARGE_TASK)

    def __len__(self) -> int:
        return len(self.menu)

    def features(self, actions: Array) -> Array:
        """Discrete controls one-hot, since their order means nothing; the rest in [-1, 1]."""
        if self.continuous:
            low, high = self.bounds
            return (2 * actions - (low + high)) / np.where(high > low, high - low, 2)
        columns = [c.features(actions[:, i]) for i, c in enumerate(self.controls)]
        return columns[0] if len(columns) == 1 else np.hstack(columns)

    @cached_property
    def from_features(self) -> Affine:
        """The inverse of `features`."""
        parts = [
            Affine.linear(control.levels(0)[:, None])
            if control.discrete
            else standardising(np.array([[control.low], [control.high]])).inverse
            for control in self.controls
        ]
        return side_by_side(*parts)

    def gaps(self, first: Array, second: Array) -> Array:
        """From 0 to 1: each difference as a share of its control's range. Two values of a discrete
        control are a whole range apart."""
        low, high = self.bounds
        shares = np.abs(first - second) / np.where(high > low, high - low, 1)
        return np.where([control.discrete for control in self.controls], shares > 0, shares)

    def nearest(self, actions: Array) -> Array:
        """The index of the discretised action closest to each action."""
        rows = self.discretised_features
        return np.argmax(2 * self.features(actions) @ rows.T - (rows**2).sum(1), axis=1)

    def random(self, count: int, rng: np.random.Generator) -> Array:
        """Uniform draws: of discretised actions where they suit, or else within the bounds."""
        if self.suits_discretising:
            return self.menu[rng.integers(len(self.menu), size=count)]
        return rng.uniform(*self.bounds, (count, len(self.controls)))

    def holds(self, actions: Array) -> Array:
        """A mask of the actions whose discrete controls are known, and whose others are finite."""
        inside = np.ones(len(actions), bool)
        for control, values in zip(self.controls, actions.T, strict=True):
            if control.discrete:
                inside &= np.isin(values, control.levels(0))
            else:
                inside &= np.isfinite(values)
        return inside
