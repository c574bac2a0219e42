"""Pair two tasks' sensors one to one, for tasks that differ only in their order, sign or units."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from distrl.core.affine import Affine, varying
from distrl.core.arrays import Array
from distrl.core.regression import robust_ridge, with_constant
from distrl.core.transitions import Transitions

# Pairwise swaps cost the fourth power of the number of sensors.
_MOST_SENSORS_TO_SWAP = 16
_MOST_SENSORS = 64
_RESTARTS = 6


@dataclass(frozen=True)
class SensorProfile:
    """Each sensor's statistics under random behaviour, in its own units.

    Attributes:
        leans: which side of zero, and of its mean, it favours; from -1 to 1.
        speeds: the spread of its change, without the rare jumps.
        moving: the share of steps in which it changes at all.
        drives: the spread of its change over the actions.
        flow: (sensors, sensors); how each sensor, by row, moves each other one.
    """

    means: Array
    deviations: Array
    leans: Array
    speeds: Array
    moving: Array
    drives: Array
    flow: Array
    correlations: Array

    @classmethod
    def of(cls, steps: Transitions, action_features: Array) -> "SensorProfile":
        means, size = steps.observations.mean(0), steps.observations.shape[1]
        deviations = np.where(varying(steps.observations), steps.observations.std(0), 1.0)
        standard, changes = (steps.observations - means) / deviations, steps.changes / deviations
        fit, weights = robust_ridge(
            with_constant(np.hstack([standard, action_features])), changes, 0.1
        )
        speeds = np.sqrt(np.average(changes**2, 0, weights)) + 1e-3
        return cls(
            means=means,
            deviations=deviations,
            leans=np.tanh(means / deviations + (standard**3).mean(0) / 3),
            speeds=speeds * deviations,
            moving=(changes != 0).mean(0),
            drives=(action_features @ fit[size:-1]).std(0) * deviations,
            flow=fit[:size] * deviations / deviations[:, None],
            correlations=standard.T @ standard / len(steps),
        )


def sensor_maps(
    target: SensorProfile, source: SensorProfile, rng: np.random.Generator
) -> list[Affine]:
    """Maps from target to source observations: the identity, the best signed permutation in the
    sensors' own units, and the best with each sensor rescaled. None if the counts differ."""
    size = len(source.means)
    if len(target.means) != size or size > _MOST_SENSORS:
        return []
    rescaled = _best_pairing(target, source, source.deviations / target.deviations[:, None], rng)
    return [
        Affine(np.eye(size), np.zeros(size)),
        Affine(_best_pairing(target, source, np.ones((size, size)), rng), np.zeros(size)),
        Affine(rescaled, source.means - target.means @ rescaled),
    ]


def _best_pairing(
    target: SensorProfile, source: SensorProfile, units: Array, rng: np.random.Generator
) -> Array:
    """The matrix of the best pairing found; `units[j, i]` turns target sensor j into source's i."""
    size, own = len(source.means), np.arange(len(source.means))
    unlike = (
        np.minimum(np.abs(np.log(target.speeds[:, None] * units / source.speeds)), 1.5) / 2
        + np.minimum(np.abs(target.drives[:, None] * units - source.drives) / source.speeds, 1)
        + 2 * np.abs(target.moving[:, None] - source.moving)
    )
    leaning = np.outer(target.leans, source.leans)
    importance = source.deviations[:, None] / source.speeds

    def costs(orders: Array, signs: Array) -> Array:
        """Source sensor i is `signs[:, i]` times target sensor `orders[:, i]`."""
        pairs, scales = (orders[:, :, None], orders[:, None]), signs * units[orders, own]
        flow = target.flow[pairs] * scales[:, None] / scales[:, :, None]
        correlations = target.correlations[pairs] * signs[:, None] * signs[:, :, None]
        joint = np.minimum(((flow - source.flow) * importance) ** 2, 1)
        joint += 0.2 * (correlations - source.correlations) ** 2
        # Most sensors keep their sign, which settles those that the statistics leave open.
        single = unlike[orders, own] - signs * (leaning[orders, own] + 0.3)
        return joint.sum((1, 2)) + single.sum(1)

    swaps, flips = _moves(size)
    found = []
    for restart in range(_RESTARTS):
        jitter = rng.random(unlike.shape) * restart / 2
        order, signs = linear_sum_assignment((unlike + jitter).T)[1], np.ones(size)
        for _ in range(2 * size):
            neighbours = costs(order[swaps], signs * flips)
            if not (move := neighbours.argmin()):
                break
            order, signs = order[swaps[move]], signs * flips[move]
        found.append((neighbours[move], np.eye(size)[:, order] * signs * units))
    return min(found, key=lambda result: result[0])[1]


def _moves(size: int) -> tuple[Array, Array]:
    """Staying put, flipping one sensor, and swapping or flipping two."""
    same, flips = np.arange(size), 1 - 2 * np.eye(size)
    moves = [(same, np.ones(size)), *((same, flip) for flip in flips)]
    for i, j in combinations(range(size if size <= _MOST_SENSORS_TO_SWAP else 0), 2):
        swapped, both = same.copy(), flips[i] * flips[j]
        swapped[[i, j]] = j, i
        moves += [(same, both), *((swapped, f) for f in (np.ones(size), flips[i], flips[j], both))]
    swaps, signs = map(np.array, zip(*moves, strict=True))
    return swaps, signs
