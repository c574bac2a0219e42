"""What a model of a task must do for learners to practise in it, and for the race to consult it."""

from typing import Protocol

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Whitening


class Dynamics(Protocol):
    """A simulator learned from steps. Its states are observations in its `frame`."""

    @property
    def frame(self) -> Whitening: ...

    @property
    def action_set(self) -> ActionSet: ...

    @property
    def horizon(self) -> int:
        """The longest that an episode lasts."""

    @property
    def starts(self) -> Array:
        """The first state of each real episode."""

    @property
    def visited(self) -> Array:
        """States that are worth practising from."""

    def sensed(self, states: Array, rng: np.random.Generator) -> Array:
        """The states as a policy would see them."""

    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        """Next states, rewards, which lanes ended, and which of those were lost.

        A lane is lost where the model is too uncertain to go on. Its reward then stands for all
        of its `steps_left`.
        """


def charge_for_leaving(rewards: Array, worst: float, steps_left: int) -> Array:
    """The reward of a lost lane for all the steps that it had left.

    Each pays halfway between the lane's last reward and the worst one (at most 0), so that no
    policy profits from the model's guesses.
    """
    return (min(worst, 0) + rewards) / 2 * steps_left


def relative_miss(predicted_changes: Array, real_changes: Array) -> float:
    """The mean miss as a share of the mean change, averaged over the sensors that change."""
    missed, moved = np.abs(predicted_changes - real_changes).sum(0), np.abs(real_changes).sum(0)
    return float((missed[moved > 0] / moved[moved > 0]).mean()) if moved.any() else 0.0
