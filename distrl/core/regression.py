"""Ridge regression that contacts, walls and other rare jumps do not throw off."""

import numpy as np

from distrl.core.arrays import Array


def ridge(features: Array, outputs: Array, penalty: float | Array, weights: Array) -> Array:
    weighted = features.T * weights
    gram = weighted @ features + penalty * np.eye(features.shape[1])
    return np.linalg.solve(gram, weighted @ outputs)


def inlier_weights(residuals: Array, outputs: Array) -> Array:
    """Near 1 for ordinary rows; near 0 for those missed by much more than the rest."""
    errors = np.linalg.norm(residuals, axis=1)
    typical_output = np.median(np.linalg.norm(outputs, axis=1))
    tolerance = max(5 * np.median(errors), 0.3 * typical_output, 1e-12)
    return 1 / (1 + (errors / tolerance) ** 4)


def robust_ridge(features: Array, outputs: Array, penalty: float | Array) -> tuple[Array, Array]:
    """The coefficients, and the weight that each row ended with."""
    weights = np.ones(len(features))
    for _ in range(4):
        coefficients = ridge(features, outputs, penalty, weights)
        weights = inlier_weights(outputs - features @ coefficients, outputs)
    return coefficients, weights


def correlation(first: Array, second: Array) -> float:
    """Pearson's correlation, or 0 if either is constant."""
    return (
        float(np.corrcoef(first, second)[0, 1])
        if len(first) and first.std() and second.std()
        else 0.0
    )


def with_constant(points: Array) -> Array:
    return np.concatenate([points, np.ones((*points.shape[:-1], 1), points.dtype)], axis=-1)


def usual_size(values: Array) -> float:
    """Return their root mean square, or 1 where there is nothing to go by."""
    return float(np.sqrt(np.mean(values**2))) if values.any() else 1.0
