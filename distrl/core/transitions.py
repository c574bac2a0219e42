"""Steps of a task, as parallel arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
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

    @property
    def going_on(self) -> Array:
        """A mask of the rows that do not terminate, or of them all if there are no others."""
        return ~self.terminated | self.terminated.all()

    @property
    def ages(self) -> Array:
        """How many steps of its episode came before each."""
        rows = np.arange(len(self))
        return rows - np.maximum.accumulate(rows * self.first_rows)

    @property
    def one_hot(self) -> bool:
        """Whether each observation names one of several states."""
        seen = self.observations
        return bool(seen.shape[1] > 1 and np.isin(seen, (0, 1)).all() and (seen.sum(1) == 1).all())

    def triples(self) -> Array:
        """(s, a, s') a row, as the thesis's methods take them."""
        return np.hstack([self.observations, self.actions, self.next_observations])

    def episodes(self) -> Iterator[tuple[int, Self]]:
        """Each episode's first row, and its steps."""
        for first, end in pairwise([*np.flatnonzero(self.first_rows).tolist(), len(self)]):
            yield first, self[first:end]

    def closed(self) -> Self:
        """The same steps, with the last one ending its episode."""
        last = np.arange(len(self)) == len(self) - 1
        return replace(self, truncated=(self.truncated | last) & ~self.terminated)

    def sample(self, count: int, rng: np.random.Generator) -> Self:
        """At most `count` distinct rows. Each is then an episode of its own."""
        rows = self[rng.permutation(len(self))[:count]]
        return replace(rows, truncated=~rows.terminated)

    def thinned(self, count: int) -> Self:
        """At most `count` rows, as runs of steps that are spread evenly over all of them."""
        if len(self) <= count:
            return self
        opens = self.ages % max(1, count // 20) == 0
        runs, share = np.cumsum(opens) - 1, count / len(self)
        kept = np.flatnonzero(np.floor(runs * share) > np.floor((runs - 1) * share))[:count]
        breaks = np.append(np.diff(kept) > 1, True)
        thin = self[kept]
        return replace(thin, truncated=(thin.truncated | breaks) & ~thin.terminated)
