"""Where a task ends, and what ending pays."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from distrl.core.arrays import Array
from distrl.core.regression import with_constant
from distrl.models.features import products

_REMEMBERED_ENDINGS = 64
# Endings are rare, and missing one costs more than expecting one a step early.
_ENDING_WEIGHT = 5.0
_PENALTY = 0.02


def _features(states: Array) -> Array:
    return np.hstack([with_constant(states), 0.3 * products(states)])


@dataclass(frozen=True)
class Endings:
    """Predicts termination by logistic regression on quadratic features of the state.

    An ending's prize, its last reward, is that of the nearest recorded ending.
    """

    coefficients: Array
    states: Array
    rewards: Array

    @classmethod
    def fit(cls, states: Array, terminated: Array, rewards: Array, weights: Array) -> "Endings":
        features = _features(states)
        weights = weights * np.where(terminated, _ENDING_WEIGHT, 1)
        penalty = np.full(features.shape[1], _PENALTY)
        penalty[states.shape[1]] = 1e-4

        def loss(coefficients: Array) -> float:
            field = features @ coefficients
            misfit = weights @ (np.logaddexp(0, field) - terminated * field)
            return float(misfit + penalty @ coefficients**2 / 2)

        coefficients = np.zeros(len(penalty))
        for _ in range(20):
            chance = expit(features @ coefficients)
            gradient = features.T @ (weights * (chance - terminated)) + penalty * coefficients
            curvature = features.T * (weights * chance * (1 - chance)) @ features + np.diag(penalty)
            step = np.linalg.solve(curvature, gradient)
            coefficients = min((coefficients - size * step for size in (1, 0.3, 0.05)), key=loss)
        remembered = np.flatnonzero(terminated)[:_REMEMBERED_ENDINGS]
        return cls(coefficients, states[remembered], rewards[remembered])

    def reached(self, states: Array) -> Array:
        return _features(states) @ self.coefficients > 0

    def prizes(self, states: Array) -> Array:
        closeness = 2 * states @ self.states.T - (self.states**2).sum(1)
        return self.rewards[closeness.argmax(1)]
