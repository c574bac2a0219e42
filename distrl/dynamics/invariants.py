"""Quadratic identities that every real state obeys, such as cos² + sin² = 1.

The machine knows nothing of states that break them, and a long rollout would drift there.
"""

from dataclasses import dataclass

import numpy as np

from distrl.core.affine import InvertibleAffine, whitening
from distrl.core.arrays import Array
from distrl.core.regression import with_constant

_EXACT = 1e-8
_MOST_DIRECTIONS = 16
_FEWEST_VALUES = 16
_DAMPING = 1e-4


@dataclass(frozen=True)
class Invariants:
    """g(x) = x H x / 2 + b x + c = 0, with a leading axis of identities. `scaling` gives x."""

    scaling: InvertibleAffine
    curvatures: Array
    slopes: Array
    constants: Array

    @classmethod
    def find(cls, observations: Array) -> "Invariants | None":
        """The identities that the observations obey, or None.

        None are used if a sensor takes few values, since a switch's x² = x would stop it switching.
        """
        scaling = whitening(observations, 0.02)
        size, states = scaling.size, scaling(observations)
        distinct = (np.diff(np.sort(observations, axis=0), axis=0) > 0).sum(0) + 1
        if size > _MOST_DIRECTIONS or ((distinct > 1) & (distinct < _FEWEST_VALUES)).any():
            return None
        rows, columns = np.triu_indices(size)
        terms = np.hstack([with_constant(states), states[:, rows] * states[:, columns]])
        variances, axes = np.linalg.eigh(terms.T @ terms / len(terms))
        found = axes[:, variances < _EXACT].T
        if not 0 < len(found) < size or len(terms) < 2 * terms.shape[1]:
            return None
        upper = np.zeros((len(found), size, size))
        upper[:, rows, columns] = found[:, size + 1 :]
        return cls(scaling, upper + upper.mT, found[:, :size], found[:, size])

    def correction(self, observations: Array) -> Array:
        """One Newton step toward the nearest observation that obeys them."""
        states = self.scaling(observations)
        bends = np.tensordot(states, self.curvatures, (1, 2))
        gradients = bends + self.slopes
        breaches = np.vecdot(bends / 2 + self.slopes, states[:, None]) + self.constants
        gram = gradients @ gradients.mT + _DAMPING * np.eye(len(self.constants))
        steps = (np.linalg.solve(gram, breaches[..., None]).mT @ gradients)[:, 0]
        return -steps @ self.scaling.inverse.matrix
