"""A model's prediction error, on a scale on which the errors of different models compare."""

from dataclasses import dataclass

import numpy as np

from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions


@dataclass(frozen=True)
class Errors:
    """(runs of steps, sensors): the size of the error in each change, and of the change itself."""

    missed: Array
    moved: Array

    @classmethod
    def of(cls, predicted_changes: Array, steps: Transitions) -> "Errors":
        firsts, changes = np.flatnonzero(steps.ages % hyper.ERROR_SPAN == 0), steps.changes
        return cls(
            *(np.abs(np.add.reduceat(c, firsts)) for c in (predicted_changes - changes, changes))
        )

    @property
    def by_sensor(self) -> Array:
        """From 0 if exact, to 1 if no better than predicting no change; NaN if it never moves."""
        return _shares(self.missed.sum(0), self.moved.sum(0))

    @property
    def mean(self) -> float:
        return float(self._mean(np.ones(len(self.moved))))

    def resampled(self, count: int, rng: np.random.Generator) -> Array:
        """The mean on each of so many Bayesian bootstrap copies of the steps."""
        return self._mean(rng.exponential(size=(count, len(self.moved))))

    def _mean(self, weights: Array) -> Array:
        if not (moving := self.moved.any(0)).any():
            return np.ones(weights.shape[:-1])
        return _shares(weights @ self.missed, weights @ self.moved)[..., moving].mean(-1)


def _shares(missed: Array, moved: Array) -> Array:
    return np.divide(missed, moved, out=np.full(moved.shape, np.nan), where=moved > 0).clip(max=1)
