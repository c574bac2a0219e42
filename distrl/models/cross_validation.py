"""Ridge regression on real rows, with transferred rows as a prior of tested strength."""

from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from distrl.core.arrays import Array

_FOLDS = 3
_BLOCKS = 9
_NOISE_LEVELS = (1e-6, 1e-4, 1e-2)
# Real steps of a smooth task are almost exact, so even the lightest weight decides what the model
# does where no real step has been.
_TRANSFERRED_WEIGHTS = (1e-4, 1e-2, 0.3)


def cross_validated_ridge(
    features: Array,
    outputs: Array,
    weights: Array,
    penalties: list[Array],
    transferred: tuple[Array, Array, Array] | None,
) -> tuple[Array, Array]:
    """Coefficients, and each real row's error when it was held out.

    Each output gets the smoothness, the noise level and the weight of transferred rows that best
    predict held-out real rows. Rows are held out in runs, since neighbours give each other away.
    """
    folds = np.arange(len(features)) * _BLOCKS // len(features) % _FOLDS
    held = [folds == fold for fold in range(_FOLDS)]
    parts = [_moments(features[rows], outputs[rows], weights[rows]) for rows in held]
    gram, cross = (sum(moments) for moments in zip(*parts, strict=True))
    prior_gram, prior_cross = _moments(*transferred) if transferred else (0.0, 0.0)

    def solve(
        setting: tuple[Array, float, float], without: tuple[Array, Array] | tuple[float, float]
    ) -> Array:
        penalty, noise, weight = setting
        system = gram - without[0] + weight * prior_gram + np.diag(noise * penalty + 1e-8)
        factor = cho_factor(system, overwrite_a=True, check_finite=False)
        return cho_solve(factor, cross - without[1] + weight * prior_cross, check_finite=False)

    settings = list(product(penalties, _NOISE_LEVELS, _TRANSFERRED_WEIGHTS if transferred else [0]))
    errors = np.empty((len(settings), *outputs.shape))
    for rows, part in zip(held, parts, strict=True):
        fits = np.hstack([solve(setting, part) for setting in settings])
        predicted = (features[rows] @ fits).reshape(-1, len(settings), outputs.shape[1])
        errors[:, rows] = outputs[rows] - predicted.swapaxes(0, 1)
    best = (weights @ np.abs(errors)).argmin(0)
    chosen = {index: solve(settings[index], (0.0, 0.0)) for index in set(best)}
    return (
        np.column_stack([chosen[index][:, output] for output, index in enumerate(best)]),
        np.column_stack([errors[index, :, output] for output, index in enumerate(best)]),
    )


def _moments(features: Array, outputs: Array, weights: Array) -> tuple[Array, Array]:
    scaled = features * np.sqrt(weights)[:, None]
    return scaled.T @ scaled, features.T @ (outputs * weights[:, None])
