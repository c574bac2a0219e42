"""What the shipped families share: one set of equations serves one state or a whole batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from distrl.core.arrays import Array


class Family(gym.Env[Array, Any], ABC):
    """A Gymnasium environment whose dynamics take (rows, state) arrays.

    Action i applies `forces[i]`.
    """

    sensor_names: tuple[str, ...]
    time_step: float

    def __init__(self, forces: Sequence[float], **positive: float) -> None:
        for name, value in positive.items():
            if not value > 0:
                raise ValueError(f"{name} must be positive, not {value!r}")
        self.forces = np.array(forces, dtype=float)
        self.action_space = gym.spaces.Discrete(len(forces))
        bound = float(np.finfo(np.float32).max)
        self.observation_space = gym.spaces.Box(
            -bound, bound, (len(self.sensor_names),), np.float64
        )

    @property
    def dt(self) -> float:
        return self.time_step

    @abstractmethod
    def initial_states(self, count: int, rng: np.random.Generator) -> Array:
        """(count, state)."""

    @abstractmethod
    def advance(self, states: Array, forces: Array) -> tuple[Array, Array, Array]:
        """Next states, rewards, and whether each row terminated."""

    def observe(self, states: Array) -> Array:
        return states.copy()

    def states_behind(self, observations: Array) -> Array:
        """The inverse of `observe`."""
        return observations

    def simulate(self, observations: Array, actions: Array) -> tuple[Array, Array, Array]:
        forces = self.forces[actions[:, 0].astype(int)]
        states, rewards, terminated = self.advance(self.states_behind(observations), forces)
        return self.observe(states), rewards, terminated

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.initial_states(1, self.np_random)
        return self.observe(self._state)[0], {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._state, rewards, terminated = self.advance(self._state, self.forces[[action]])
        return self.observe(self._state)[0], float(rewards[0]), bool(terminated[0]), False, {}
