"""Steps of a task, as parallel arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from distrl.core.arrays import Array


@dataclass(frozen=True)
class Transitions:
    """One row a step. An episode's rows are adjacent, and its last is terminated or truncated.

    Attributes:
        observations: (steps, sensors), flattened.
        actions: (steps, controls); a discrete control holds its integer.
        rewards: (steps,).
        next_observations: (steps, sensors).
        terminated: (steps,); the task ended, so nothing follows.
        truncated: (steps,); the episode was cut, and the task would have gone on.
    """

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminated: Array
    truncated: Array

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(*(column[rows] for column in self.columns()))

    def columns(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    @classmethod
    def concatenate(cls, parts: Sequence["Transitions"]) -> Self:
        return cls(*map(np.concatenate, zip(*(part.columns() for part in parts), strict=True)))

    @property
    def changes(self) -> Array:
        return self.next_observations - self.observations

    @property
    def first_rows(self) -> Array:
        """A mask of the rows that start an episode."""
        return np.concatenate([[True], (self.terminated | self.truncated)[:-1]])

    def sample(self, count: int, rng: np.random.Generator) -> Self:
        """At most `count` distinct rows. Each is then an episode of its own."""
        rows = self[rng.permutation(len(self))[:count]]
        return replace(rows, truncated=~rows.terminated)
