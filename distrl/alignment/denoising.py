"""Take sensor noise out of recorded episodes.

Noise of a few percent swamps the change over one step, from which φ and the model are fitted.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from distrl.alignment.features import Features
from distrl.core.arrays import Array
from distrl.core.regression import robust_ridge, with_constant
from distrl.core.samples import Experience
from distrl.core.sensors import state_scaling
from distrl.dynamics.inference import NOISY_CORRELATION

_NEGLIGIBLE_ERROR = 0.05
_PASSES = 4
_LEAST_MODEL_ERROR = 0.03
_PRIOR = (1e-2, 1e-1, 1e-2, 1e-6)


def denoised(experience: Experience, rng: np.random.Generator) -> Experience:
    """The experience with its most likely states, fitted alternately with a smooth model.

    Experience that shows no sensor noise comes back as it is.
    """
    steps, action_set = experience.steps, experience.action_set
    scaling = state_scaling(steps, action_set, 0.02)
    # Each episode has one more state than steps.
    before = np.arange(len(steps)) + np.cumsum(steps.first_rows) - 1
    seen = np.empty((before[-1] + 2, scaling.size))
    seen[before], seen[before + 1] = scaling(steps.observations), scaling(steps.next_observations)
    actions = action_set.features(steps.actions)
    features = Features.draw(scaling.size, actions.shape[1], rng)

    def residuals(states: Array) -> tuple[Array, Array]:
        changes = states[before + 1] - states[before]
        design = np.hstack(features.blocks(states[before], actions), dtype=float)
        fit, weights = robust_ridge(design, changes, 1e-2 * features.penalties(_PRIOR))
        return changes - design @ fit, weights

    errors, weights = residuals(seen)
    weighted = errors * weights[:, None]
    joined = ~steps.first_rows[1:]
    lagged = weighted[:-1][joined].T @ weighted[1:][joined] / max(1, joined.sum())
    spread = weighted.T @ weighted / len(steps)
    changes = seen[before + 1] - seen[before]
    if (
        np.trace(lagged) > NOISY_CORRELATION * np.trace(spread)
        or np.trace(spread) <= _NEGLIGIBLE_ERROR**2 * changes.var(0).sum()
    ):
        return experience

    noise = _positive_part(-lagged) + 1e-3 * np.trace(spread) / scaling.size * np.eye(scaling.size)
    model_error = 0.5 * _positive_part(spread - 2 * noise) + _LEAST_MODEL_ERROR * noise
    states = seen
    for _ in range(_PASSES):
        causes = with_constant(np.hstack([states[before], actions]))
        flow = robust_ridge(causes, states[before + 1], 1e-6)[0][: scaling.size]
        states = states + _correction(
            seen - states, errors, weights, before, flow, noise, model_error
        )
        errors, _ = residuals(states)
    # A sensor that never moves, such as a set point, would else gain changes that nothing predicts.
    shift = (states - seen) @ scaling.inverse.matrix * steps.changes.any(0)
    smoothed = replace(
        steps,
        observations=steps.observations + shift[before],
        next_observations=steps.next_observations + shift[before + 1],
    )
    return replace(
        experience,
        steps=smoothed,
        sensor_noise=np.linalg.cholesky(noise).T @ scaling.inverse.matrix,
    )


def _positive_part(matrix: Array) -> Array:
    values, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return axes * np.maximum(values, 0) @ axes.T


def _correction(
    unseen: Array,
    errors: Array,
    weights: Array,
    before: Array,
    flow: Array,
    noise: Array,
    model_error: Array,
) -> Array:
    """The d that minimises |d - unseen|² / noise + |errors + d' - d flow|² / model_error."""
    states, size = unseen.shape
    pick = sparse.identity(states, format="csr")
    moves = sparse.kron(pick[before + 1], np.eye(size)) - sparse.kron(pick[before], flow.T)
    trust = moves.T @ sparse.kron(sparse.diags(weights), np.linalg.inv(model_error))
    sensing = sparse.kron(pick, np.linalg.inv(noise))
    wanted = sensing @ unseen.ravel() - trust @ errors.ravel()
    return spsolve((sensing + trust @ moves).tocsc(), wanted, "NATURAL").reshape(states, size)
