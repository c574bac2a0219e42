"""Running many episodes side by side, in a task or in a model of one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, TypeAlias

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions

# Observations to actions, with one row for each parallel environment.
Behaviour: TypeAlias = Callable[[Array], Array]


class ParallelEnvs(Protocol):
    """`count` independent copies of a task. `env_ids` is an ascending array of their indices."""

    count: int
    action_set: ActionSet

    def reset(self, env_ids: Array) -> Array:
        """Start new episodes, and return their observations."""

    def step(self, env_ids: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        """Next observations, rewards, terminated and truncated."""


class Sampler:
    """Samples every environment, and restarts each as it ends. Episodes span calls."""

    def __init__(self, world: ParallelEnvs) -> None:
        self._world, self._env_ids = world, np.arange(world.count)
        self.count, self._observations = world.count, world.reset(self._env_ids)

    def take(self, behaviour: Behaviour, steps_per_env: int) -> Transitions:
        """The steps, grouped by environment. The last of each is marked as truncated."""
        world, observations, rows = self._world, self._observations, []
        for _ in range(steps_per_env):
            actions = behaviour(observations)
            following, rewards, terminated, truncated = world.step(self._env_ids, actions)
            rows.append((observations, actions, rewards, following, terminated, truncated))
            observations = following
            if (ended := (terminated | truncated).nonzero()[0]).size:
                observations = following.copy()
                observations[ended] = world.reset(ended)
        self._observations = observations
        by_env = [np.array(column).swapaxes(0, 1) for column in zip(*rows, strict=True)]
        steps = Transitions(*(column.reshape(-1, *column.shape[2:]) for column in by_env))
        cut = np.arange(len(steps)) % steps_per_env == steps_per_env - 1
        return replace(steps, truncated=(steps.truncated | cut) & ~steps.terminated)


def collect(world: ParallelEnvs, behaviour: Behaviour, steps_per_env: int) -> Transitions:
    """Sample from fresh episodes."""
    return Sampler(world).take(behaviour, steps_per_env)
