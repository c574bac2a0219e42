"""What a learner is given."""

from dataclasses import dataclass

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions


@dataclass(frozen=True)
class Experience:
    """Every real step of the target so far.

    Attributes:
        horizon: the longest an episode lasts.
        sensor_noise: if noise was taken out of `steps`, standard normal draws times this matrix
            put it back.
    """

    steps: Transitions
    action_set: ActionSet
    horizon: int
    sensor_noise: Array | None = None


@dataclass(frozen=True)
class Samples:
    """Transferred steps, in the target's terms, each with a weight in (0, 1]."""

    steps: Transitions
    weights: Array
