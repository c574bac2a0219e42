"""Running many episodes side by side, in a task or in a model of one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, TypeAlias

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions

# Observations to actions, with one row a lane.
Behaviour: TypeAlias = Callable[[Array], Array]


class Lanes(Protocol):
    """`count` independent copies of a task. `lanes` is an ascending array of their indices."""

    count: int
    action_set: ActionSet

    def reset(self, lanes: Array) -> Array:
        """Start new episodes, and return their observations."""

    def step(self, lanes: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        """Next observations, rewards, terminated and truncated."""


class Sampler:
    """Samples every lane, and restarts each as it ends. Episodes go on from call to call."""

    def __init__(self, world: Lanes) -> None:
        self._world, self._lanes = world, np.arange(world.count)
        self.count, self._observations = world.count, world.reset(self._lanes)

    def take(self, behaviour: Behaviour, steps_per_lane: int) -> Transitions:
        """The steps lane by lane. Each lane's last is marked as truncated."""
        world, observations, rows = self._world, self._observations, []
        for _ in range(steps_per_lane):
            actions = behaviour(observations)
            following, rewards, terminated, truncated = world.step(self._lanes, actions)
            rows.append((observations, actions, rewards, following, terminated, truncated))
            observations = following
            if (ended := (terminated | truncated).nonzero()[0]).size:
                observations = following.copy()
                observations[ended] = world.reset(ended)
        self._observations = observations
        by_lane = [np.array(column).swapaxes(0, 1) for column in zip(*rows, strict=True)]
        steps = Transitions(*(column.reshape(-1, *column.shape[2:]) for column in by_lane))
        cut = np.arange(len(steps)) % steps_per_lane == steps_per_lane - 1
        return replace(steps, truncated=(steps.truncated | cut) & ~steps.terminated)


def collect(world: Lanes, behaviour: Behaviour, steps_per_lane: int) -> Transitions:
    """Sample from fresh episodes."""
    return Sampler(world).take(behaviour, steps_per_lane)
