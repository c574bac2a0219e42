"""A task of your own. Add it with `distrl add example_env.py:Hovercraft --set drag=0.5`."""

from typing import Any

import gymnasium as gym
import numpy as np


class Hovercraft(gym.Env[Any, Any]):
    """Bring a craft on a rail to rest at the origin, against a steady wind.

    Observation: position (m) and velocity (m/s). Action: thrust in [-1, 1].
    Reward: minus the squared distance, and a little for speed. An episode lasts 100 steps.
    """

    def __init__(self, mass: float = 1.0, drag: float = 0.2, wind: float = 0.5) -> None:
        self.mass, self.drag, self.wind = mass, drag, wind
        self.observation_space = gym.spaces.Box(-100.0, 100.0, (2,), np.float64)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.velocity, self.age = self.np_random.uniform(-2, 2), 0.0, 0
        return np.array([self.position, self.velocity]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        force = 4 * float(action[0]) + self.wind - self.drag * self.velocity
        self.velocity += 0.05 * force / self.mass
        self.position += 0.05 * self.velocity
        self.age += 1
        reward = -(self.position**2) - 0.1 * self.velocity**2
        return np.array([self.position, self.velocity]), reward, False, self.age >= 100, {}
