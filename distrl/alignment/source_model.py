"""A smooth model of a source's change and reward, fitted once and differentiable."""

from dataclasses import dataclass

import numpy as np

from distrl.alignment.probe import Coordinates, Probe
from distrl.core.affine import whitening
from distrl.core.arrays import Array
from distrl.core.goals import Goal
from distrl.core.regression import ridge, with_constant

_SMOOTH_FEATURES = 64
_SHARP_FEATURES = 32
_CHANGE_FLOOR = 1e-2


def typical_size(changes: Array) -> float:
    return float(np.quantile(np.linalg.norm(changes, axis=1), 0.7)) + 1e-6


@dataclass(frozen=True)
class SourceModel:
    """(Δz, r) = F(z, u): linear in (z, u), plus random tanh features.

    Attributes:
        change_scale: (size, size); whitens Δz, so that slow directions count as much as fast.
        speed: the typical size of Δz under random behaviour.
        linear: the best linear fit of Δz on (z, u, 1) under random behaviour.
    """

    coordinates: Coordinates
    goal: Goal
    projection: Array
    coefficients: Array
    change_scale: Array
    speed: float
    linear: Array

    @classmethod
    def fit(cls, random: Probe, everything: Probe, rng: np.random.Generator) -> "SourceModel":
        """`random` sets the scales; `everything` also covers where a good policy goes."""
        inputs = with_constant(np.hstack([everything.states, everything.codes]))
        size, rank = random.states.shape[1], random.codes.shape[1]
        spread = np.concatenate([everything.states.var(0) + 1e-3, np.full(rank, 8.0), [0.5 / size]])
        sharpness = np.repeat([0.5, 1.5], [_SMOOTH_FEATURES, _SHARP_FEATURES])
        projection = rng.normal(size=(len(spread), len(sharpness))) * sharpness
        projection /= np.sqrt(spread * size)[:, None]
        features = np.hstack([inputs, np.tanh(inputs @ projection)])
        penalty = np.concatenate([np.full(len(spread), 1e-6), np.where(sharpness < 1, 1e-3, 0.1)])
        # Probes stay near the centre, so that is where the fit must be best.
        weights = 1 / (1 + (everything.states**2).mean(1) / 4)
        changes = ridge(features, everything.changes, penalty, weights)
        rewards = ridge(features, everything.rewards, penalty, weights * ~everything.terminated)
        random_inputs = with_constant(np.hstack([random.states, random.codes]))
        linear = ridge(random_inputs, random.changes, 1e-6, np.ones(len(random)))
        change_scale = whitening(random.changes, _CHANGE_FLOOR).matrix
        return cls(
            random.coordinates,
            everything.goal,
            projection,
            np.column_stack([changes, rewards]),
            change_scale,
            typical_size(random.changes),
            linear,
        )

    @property
    def size(self) -> int:
        return self.coordinates.scaling.size

    def predict(self, states: Array, codes: Array) -> Array:
        """(..., size + 1): Δz, then the standardised reward."""
        inputs = with_constant(np.concatenate([states, codes], axis=-1))
        split = inputs.shape[-1]
        hidden = np.tanh(inputs @ self.projection)
        return inputs @ self.coefficients[:split] + hidden @ self.coefficients[split:]

    def slopes(self, states: Array, codes: Array) -> Array:
        """(..., size + rank, size + 1): the derivatives of `predict`."""
        inputs = with_constant(np.concatenate([states, codes], axis=-1))
        split = inputs.shape[-1]
        paths = self.projection[:-1].T[:, :, None] * self.coefficients[split:, None, :]
        bends = (1 - np.tanh(inputs @ self.projection) ** 2) @ paths.reshape(len(paths), -1)
        return bends.reshape(*inputs.shape[:-1], *paths.shape[1:]) + self.coefficients[: split - 1]
