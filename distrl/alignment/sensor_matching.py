"""Pair two tasks' sensors one to one, for tasks that differ only in their order, sign or units."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from distrl.core.arrays import Array
from distrl.core.frames import Frame, varying
from distrl.core.transitions import Transitions

# Pairwise swaps cost the fourth power of the number of sensors.
_MOST_SENSORS_TO_SWAP = 16


@dataclass(frozen=True)
class SensorProfile:
    """Each sensor's statistics under random behaviour.

    Attributes:
        shapes: (sensors, 3); how fast it moves, how often, and how wide its range is.
        correlations: (2, sensors, sensors); among sensors, and of sensors with their changes.
    """

    means: Array
    deviations: Array
    shapes: Array
    correlations: Array

    @classmethod
    def of(cls, steps: Transitions) -> "SensorProfile":
        means = steps.observations.mean(0)
        deviations = np.where(varying(steps.observations), steps.observations.std(0), 1.0)
        standard, changes = (steps.observations - means) / deviations, steps.changes / deviations
        # Clipped, so that a few contacts do not decide a sensor's statistics.
        limit = np.quantile(np.abs(changes), 0.9, axis=0)
        clipped = np.clip(changes, -limit, limit)
        speeds = clipped.std(0)
        moves = (clipped - clipped.mean(0)) / np.where(speeds > 0, speeds, 1)
        shapes = np.column_stack(
            [np.log(speeds + 1e-3), 2 * (changes != 0).mean(0), np.log(deviations)]
        )
        correlations = np.stack([standard.T @ standard, standard.T @ moves]) / len(steps)
        return cls(means, deviations, shapes, correlations)


def sensor_maps(target: SensorProfile, source: SensorProfile) -> list[Frame]:
    """Maps from target to source observations: the identity, and the best signed permutation,
    first in the sensors' own units and then rescaled. None if the counts differ."""
    size = len(source.means)
    if len(target.means) != size:
        return []
    order, signs = _best_permutation(target, source)
    permutation = np.eye(size)[:, order] * signs
    rescaled = permutation * source.deviations / target.deviations[:, None]
    return [
        Frame(np.eye(size), np.zeros(size)),
        Frame(permutation, np.zeros(size)),
        Frame(rescaled, source.means - target.means @ rescaled),
    ]


def _best_permutation(target: SensorProfile, source: SensorProfile) -> tuple[Array, Array]:
    """Source sensor i is `signs[i]` times target sensor `order[i]`."""
    size = len(source.means)
    unlike = np.minimum(np.abs(source.shapes[:, None] - target.shapes), 1).sum(-1)
    leaning = np.outer(*(np.tanh(p.means / p.deviations) for p in (source, target)))

    def cost(pairing: tuple[Array, Array]) -> float:
        order, signs = pairing
        seen = target.correlations[:, order][:, :, order] * np.outer(signs, signs)
        own = np.arange(size), order
        # Most sensors keep their sign, which settles those that the statistics leave open.
        singles = unlike[own] - 0.5 * signs * leaning[own] - 0.1 * signs
        return float(singles.sum() + ((seen - source.correlations) ** 2).sum())

    def neighbours(order: Array, signs: Array) -> list[tuple[Array, Array]]:
        flips = 1 - 2 * np.eye(size)
        moves = [(order, signs), *((order, signs * flip) for flip in flips)]
        for i, j in combinations(range(size if size <= _MOST_SENSORS_TO_SWAP else 0), 2):
            swapped = order.copy()
            swapped[[i, j]] = order[[j, i]]
            moves += [(swapped, signs * f) for f in (1, flips[i], flips[j], flips[i] * flips[j])]
            moves.append((order, signs * flips[i] * flips[j]))
        return moves

    best = linear_sum_assignment(unlike)[1], np.ones(size)
    for _ in range(2 * size):
        moved = min(neighbours(*best), key=cost)
        if cost(moved) >= cost(best):
            break
        best = moved
    return best
