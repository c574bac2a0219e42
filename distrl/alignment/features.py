"""Fixed features for quick regressions, which check steps and never simulate them."""

from dataclasses import dataclass

import numpy as np

from distrl.core.arrays import Array
from distrl.core.regression import with_constant

# Bandwidths of the random Fourier features, and how many there are of each.
_FREQUENCIES = (0.35, 0.9, 2.5)
_COUNTS = (80, 128, 32)
_ACTION_FREQUENCY = 0.25
_MOST_SQUARED_DIRECTIONS = 10

# Prior variances of the products, and then of the waves of each bandwidth.
SMOOTHNESS = (0.1, 1.0, 1e-2, 1e-5)


def products(states: Array) -> Array:
    """All products of two coordinates, among the widest directions of a whitening transform."""
    widest = states[:, -_MOST_SQUARED_DIRECTIONS:]
    rows, columns = _PAIRS[widest.shape[1]]
    return widest[:, rows] * widest[:, columns]


_PAIRS = [np.triu_indices(size) for size in range(_MOST_SQUARED_DIRECTIONS + 1)]


@dataclass(frozen=True)
class Features:
    """Linear terms, products, and random Fourier features (Rahimi and Recht, 2007)."""

    projection: Array
    state_size: int

    @classmethod
    def draw(cls, state_size: int, action_size: int, rng: np.random.Generator) -> "Features":
        total = sum(_COUNTS)
        states = rng.normal(size=(state_size, total)) * np.repeat(_FREQUENCIES, _COUNTS)
        actions = rng.normal(size=(action_size, total)) * _ACTION_FREQUENCY
        phases = rng.uniform(0, 2 * np.pi, total)
        projection = np.vstack([states * np.sqrt(2 / state_size), actions, phases])
        return cls(projection.astype(np.float32), state_size)

    def blocks(self, states: Array, actions: Array) -> list[Array]:
        inputs = with_constant(np.concatenate([states, actions], axis=1, dtype=np.float32))
        waves = inputs @ self.projection
        return [inputs, products(inputs[:, : self.state_size]), np.cos(waves, out=waves)]

    @property
    def _products(self) -> int:
        return products(np.zeros((1, self.state_size))).size

    def penalties(self, prior: tuple[float, ...]) -> Array:
        """The ridge penalty of each feature under a prior such as `SMOOTHNESS`."""
        counts = np.array([1, self._products, *_COUNTS])
        return np.repeat(counts / [100.0, *prior], [len(self.projection), *counts[1:]])
