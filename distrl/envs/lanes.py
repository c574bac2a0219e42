"""Copies of a task to sample side by side."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.lanes import Lanes
from distrl.core.seeds import draw_seed
from distrl.envs.checked import CheckedEnv
from distrl.envs.families.base import Family


class EnvLanes:
    """Any environment, one copy a lane."""

    def __init__(self, envs: list[CheckedEnv], rng: np.random.Generator) -> None:
        self._envs, self._rng = envs, rng
        self.count, self.action_set = len(envs), envs[0].spaces.action_set

    def reset(self, lanes: Array) -> Array:
        return np.array([self._envs[lane].reset(draw_seed(self._rng)) for lane in lanes])

    def step(self, lanes: Array, choices: Array) -> tuple[Array, Array, Array, Array]:
        actions = self.action_set.menu[choices]
        rows = [self._envs[lane].step(action) for lane, action in zip(lanes, actions, strict=True)]
        observations, rewards, terminated, truncated = map(np.array, zip(*rows, strict=True))
        return observations, rewards, terminated, truncated


class FamilyLanes:
    """A shipped family, with all lanes in one NumPy call."""

    def __init__(self, env: CheckedEnv, count: int, rng: np.random.Generator) -> None:
        assert isinstance(env.env.unwrapped, Family)
        self._family, self._time_limit, self._rng = env.env.unwrapped, env.time_limit, rng
        self.count, self.action_set = count, env.spaces.action_set
        self._states = self._family.initial_states(count, rng)
        self._ages = np.zeros(count, int)

    def reset(self, lanes: Array) -> Array:
        self._states[lanes] = self._family.initial_states(len(lanes), self._rng)
        self._ages[lanes] = 0
        return self._family.observe(self._states[lanes])

    def step(self, lanes: Array, choices: Array) -> tuple[Array, Array, Array, Array]:
        forces = self._family.forces[choices]
        states, rewards, terminated = self._family.advance(self._states[lanes], forces)
        if not np.isfinite(states).all():
            raise InputError("The simulation diverged. Use a smaller time_step.")
        self._states[lanes] = states
        self._ages[lanes] += 1
        truncated = (self._ages[lanes] >= self._time_limit) & ~terminated
        return self._family.observe(states), rewards, terminated, truncated


def _steps_in_batches(env: gym.Env[Any, Any]) -> bool:
    """Whether no wrapper or override stands between the family's equations and its steps."""
    while type(env) in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
        assert isinstance(env, gym.Wrapper)
        env = env.env
    return type(env).step is Family.step and type(env).reset is Family.reset


@contextmanager
def open_lanes(
    make: Callable[[], CheckedEnv], count: int, rng: np.random.Generator
) -> Iterator[Lanes]:
    with ExitStack() as stack:
        first = stack.enter_context(make())
        if _steps_in_batches(first.env):
            yield FamilyLanes(first, count, rng)
        else:
            yield EnvLanes([first, *(stack.enter_context(make()) for _ in range(count - 1))], rng)
