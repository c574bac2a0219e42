"""How much of the past helps to predict the next observation."""

from dataclasses import dataclass

import numpy as np

from distrl.alignment.features import SMOOTHNESS, Features
from distrl.core import hyperparameters as hyper
from distrl.core.affine import standardising, varying
from distrl.core.arrays import Array
from distrl.core.memory import Memory
from distrl.core.samples import Experience
from distrl.dynamics.inference import validated_ridge

_LENGTHS = (0, 1, 2, 3, 4, 6, 8, 12, 16)
_MOST_ROWS, _ROWS_PER_INPUT = 3000, 5
# An error that is under this share of a sensor's typical change hardly matters to a policy.
_NEGLIGIBLE = 0.1
# The shortest memory is taken whose error is within this factor of the least.
_AS_GOOD = 1.03


@dataclass(frozen=True)
class MemoryNeed:
    """The best memory `length`, and whether the need is `plain`: far worse errors without it."""

    length: int
    plain: bool


def memory_need(experience: Experience, rng: np.random.Generator) -> MemoryNeed:
    """Compare lengths by the held-out error of a regression on smooth features of the
    present step and linear ones of the slots."""
    steps, action_set = experience.steps[:_MOST_ROWS].closed(), experience.action_set
    sensors, moving = steps.observations.shape[1], varying(steps.changes)
    slot = Memory(sensors, action_set).slot
    lengths = [n for n in _LENGTHS if n * slot * _ROWS_PER_INPUT <= len(steps)]
    if len(lengths) < 2 or not moving.any():
        return MemoryNeed(0, False)
    states, actions = standardising(steps.observations), action_set.features(steps.actions)
    features = Features.draw(sensors, actions.shape[1], rng)
    present = np.hstack(features.blocks(states(steps.observations), actions), dtype=float)
    present /= np.sqrt(features.penalties(SMOOTHNESS))
    changes = steps.changes[:, moving] / steps.changes[:, moving].std(0)
    slots = Memory(sensors, action_set, lengths[-1]).stack(steps).observations[:, sensors:]
    slots = standardising(slots)(slots)

    def errors(length: int) -> Array:
        design = np.hstack([present, 10 * slots[:, : length * slot]])
        missed = changes - validated_ridge(1e2 * design, changes)[1]
        return np.hypot(np.abs(missed).mean(0), _NEGLIGIBLE * np.abs(changes).mean(0))

    by_length = np.array([errors(length) for length in lengths])
    overall = np.exp(np.log(by_length).mean(1))
    best = int(np.argmax(overall <= _AS_GOOD * overall.min()))
    return MemoryNeed(
        lengths[best], bool((by_length[0] > hyper.PLAIN_GAIN_OF_MEMORY * by_length[best]).any())
    )
