"""Fit distrl's own network to another policy's preferences."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.frames import Frame, whitening
from distrl.policies.network import QNetwork
from distrl.policies.regressor import QRegressor

_RATES = (1e-2, 1e-2, 3e-3, 1e-3, 3e-4)
_BATCH = 256
# Sharp switches between actions are learned sooner on magnified observations.
_MAGNIFICATION = 2.0


def imitate(
    observations: Array, regrets: Array, rng: np.random.Generator, updates: int = 2500
) -> QNetwork:
    """`regrets` is (observations, choices): how much worse than the best each action is."""
    frame = whitening(observations, 0.01)
    magnified = Frame(_MAGNIFICATION * frame.matrix, _MAGNIFICATION * frame.offset)
    regressor = QRegressor(magnified, regrets.shape[1], 64, rng, advantage_scale=1.0)
    framed = magnified(observations).astype(np.float32)
    targets = -np.tanh(regrets / (2 * regrets.mean() or 1.0)).astype(np.float32)
    for rate in _RATES:
        rows = rng.integers(len(framed), size=(updates // len(_RATES), _BATCH))
        anything = rng.integers(regrets.shape[1], size=rows.shape)
        choices = np.where(rng.random(rows.shape) < 0.25, regrets.argmin(1)[rows], anything)
        regressor.descend(framed[rows], choices, targets[rows, choices], rate)
    return regressor.network()
