"""The mountain car."""

import numpy as np

from distrl.core.arrays import Array
from distrl.envs.families.base import Family


class MountainCar(Family):
    """An underpowered car must rock out of a valley.

    State: position x in [-1.2, 0.6] and velocity v, in track units per step.
    Dynamics: v += time_step * (force * u - gravity * cos 3x), u in {-1, 0, 1}; x += time_step * v.
    The left wall stops the car.
    Reward: -1 a step. Ending: x reaches `goal`.
    """

    sensor_names = ("position", "velocity")

    def __init__(
        self,
        force: float = 0.001,
        gravity: float = 0.0025,
        max_speed: float = 0.07,
        goal: float = 0.5,
        time_step: float = 1.0,
    ) -> None:
        super().__init__([-force, 0, force], max_speed=max_speed, time_step=time_step)
        self.gravity, self.max_speed, self.goal = float(gravity), max_speed, float(goal)
        self.time_step = time_step

    def initial_states(self, count: int, rng: np.random.Generator) -> Array:
        return np.column_stack([rng.uniform(-0.6, -0.4, count), np.zeros(count)])

    def advance(self, states: Array, forces: Array) -> tuple[Array, Array, Array]:
        position, velocity = states.T
        velocity = velocity + self.time_step * (forces - self.gravity * np.cos(3 * position))
        velocity = np.clip(velocity, -self.max_speed, self.max_speed)
        position = np.clip(position + self.time_step * velocity, -1.2, 0.6)
        velocity = np.where((position <= -1.2) & (velocity < 0), 0.0, velocity)
        return np.column_stack([position, velocity]), -np.ones(len(states)), position >= self.goal
