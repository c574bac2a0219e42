"""Where the search for φ begins."""

import numpy as np

from distrl.alignment.objective import Unknowns
from distrl.alignment.probe import Probe
from distrl.alignment.source_model import SourceModel, typical_size
from distrl.core.affine import Affine
from distrl.core.arrays import Array
from distrl.core.regression import ridge, with_constant

_LOG_TIME_SCALES = (-1.0, -0.4, 0.0, 0.4, 1.0)
_RANDOM_STARTS = 5

Start = tuple[Array, Array, float]


def free_starts(source: SourceModel, probe: Probe, rng: np.random.Generator) -> Unknowns:
    """Closed-form fits to the linearised source over time scales and action signs, and noise."""
    size, ranks = probe.states.shape[1], (probe.codes.shape[1], source.coordinates.codes.shape[1])
    guess = _log_time_guess(source, probe.changes)
    starts = []
    for sign in (1, -1):
        for shift in _LOG_TIME_SCALES:
            rotation = sign * (
                np.eye(*ranks) if max(ranks) == 1 else _orthogonal(rng.normal(size=ranks))
            )
            starts.append(
                (_linear_fit(source, probe, rotation, guess + shift), rotation, guess + shift)
            )
        for _ in range(_RANDOM_STARTS):
            affine = _centred(rng.normal(size=(size, source.size)))
            rotation = _rotation_for(source, probe, affine, guess)
            starts.append((affine, rotation, guess))
    return _stack(starts)


def paired_start(source: SourceModel, probe: Probe, pairing: Affine) -> Unknowns:
    """`pairing` maps raw target observations to raw source observations."""
    whole = probe.coordinates.scaling.inverse.then(pairing).then(source.coordinates.scaling)
    affine = np.vstack([whole.matrix, whole.offset])
    log_time = _log_time_guess(source, probe.changes @ whole.matrix)
    return _stack([(affine, _rotation_for(source, probe, affine, log_time), log_time)])


def _log_time_guess(source: SourceModel, changes: Array) -> float:
    return float(np.log(typical_size(changes) / source.speed))


def _linear_fit(source: SourceModel, probe: Probe, rotation: Array, log_time: float) -> Array:
    """Solve  (Δx W / τ - x W A - u K B - c) M = 0  for W, in least squares."""
    scale, states = source.change_scale, with_constant(probe.states)
    changes = np.column_stack([probe.changes, np.zeros(len(probe))]) * np.exp(-log_time)
    design = np.kron(changes, scale.T) - np.kron(states, (source.linear[: source.size] @ scale).T)
    driven = with_constant(probe.codes @ rotation) @ source.linear[source.size :] @ scale
    solution = ridge(design, driven.ravel(), 1e-3 * len(probe), np.ones(len(design)))
    return _centred(solution.reshape(-1, source.size)[:-1])


def _rotation_for(source: SourceModel, probe: Probe, affine: Array, log_time: float) -> Array:
    """The K under which the target's actions best explain the changes seen through `affine`."""
    causes = with_constant(np.hstack([probe.codes, probe.states]))
    seen = probe.changes @ affine[:-1] @ source.change_scale * np.exp(-log_time)
    effects = ridge(causes, seen, 1e-3, np.ones(len(probe)))[: probe.codes.shape[1]]
    return _orthogonal(
        effects @ np.linalg.pinv(source.linear[source.size : -1] @ source.change_scale)
    )


def _orthogonal(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def _centred(matrix: Array) -> Array:
    return np.vstack([_orthogonal(matrix), np.zeros(matrix.shape[1])])


def _stack(starts: list[Start]) -> Unknowns:
    affines, rotations, log_times = map(np.array, zip(*starts, strict=True))
    return Unknowns(affines, rotations, np.outer(log_times, [1, 0, 0, 0]))
