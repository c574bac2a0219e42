"""Sensors that only tell the time, such as a timestamp or a running count.

A policy that reads one meets new values for ever, so it is shown zero in their place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distrl.core.affine import Affine
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions

# A value that is drawn anew for each episode keeps its direction across this many resets, or all
# but one of them, once in 10,000 times.
RESETS_NEEDED = 10
# Seconds since 1970 are larger than this. In 32 bits they tick only every two minutes.
_EPOCH = 1e9


@dataclass(frozen=True)
class Clocks:
    sensors: tuple[int, ...] = ()

    @classmethod
    def of(cls, steps: Transitions) -> "Clocks":
        """Find the sensors that never turn back, even at a reset.

        `steps` must come from one copy of the task, in order.
        """
        steady, jumps, moved = _evidence(steps)
        # Steps from several days may hold a restart of the count.
        goes_on = (jumps < 0).sum(0) <= len(jumps) // RESETS_NEEDED
        counts = (moved[1:] | (jumps > 0)).sum(0) >= max(RESETS_NEEDED, len(jumps) / 2)
        lowest = steps.observations.min(0)
        is_date = (lowest > _EPOCH) & (np.ptp(steps.observations, axis=0) < lowest / 100)
        return cls(tuple(np.flatnonzero(steady & goes_on & (counts | is_date)).tolist()))

    @staticmethod
    def in_doubt(steps: Transitions) -> bool:
        """Whether some sensor runs like a clock, and too few resets have been seen to tell."""
        steady, jumps, moved = _evidence(steps)
        suspects = steady & moved.all(0) & (jumps >= 0).all(0)
        return len(jumps) < RESETS_NEEDED and bool(suspects.any())

    def __bool__(self) -> bool:
        return bool(self.sensors)

    def zeroed(self, observations: Array) -> Array:
        return np.where(np.isin(np.arange(observations.shape[-1]), self.sensors), 0, observations)

    def without(self, steps: Transitions) -> Transitions:
        if not self:
            return steps
        seen, following = self.zeroed(steps.observations), self.zeroed(steps.next_observations)
        return replace(steps, observations=seen, next_observations=following)

    def view(self, sensors: int) -> Affine:
        return Affine.linear(np.diag(self.zeroed(np.ones(sensors))))

    def notes(self, names: Sequence[str]) -> list[str]:
        return [
            f"The sensor {names[sensor]} never turns back, even at a reset, like a clock or a "
            "running count. It was left out, and the policy ignores it."
            for sensor in self.sensors
        ]


def _evidence(steps: Transitions) -> tuple[Array, Array, Array]:
    """Which sensors move one way only within episodes; how far each moves that way at each reset;
    and whether it moves in each episode: (sensors,), (resets, sensors) and (episodes, sensors)."""
    firsts, changes = np.flatnonzero(steps.first_rows), steps.changes
    jumps = steps.observations[firsts[1:]] - steps.next_observations[firsts[1:] - 1]
    direction = np.where((changes < 0).any(0), -1, 1)
    moved = np.logical_or.reduceat(changes != 0, firsts)
    return (changes * direction).min(0) >= 0, jumps * direction, moved
