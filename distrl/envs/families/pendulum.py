"""The inverted pendulum: a uniform rod on a motor."""

import numpy as np

from distrl.core.arrays import Array
from distrl.envs.families.base import Family


class _Pendulum(Family):
    """State: angle θ from upright (rad) and ω (rad/s).

    Dynamics: (m l² / 3) dω/dt = (m g l / 2) sin θ - damping * ω + torque, by semi-implicit Euler.
    """

    def __init__(
        self,
        torques: list[float],
        mass: float,
        length: float,
        gravity: float,
        damping: float,
        time_step: float,
    ) -> None:
        super().__init__(torques, mass=mass, length=length, time_step=time_step)
        self.inertia = mass * length**2 / 3
        self.weight_torque = mass * gravity * length / 2
        self.damping, self.time_step = float(damping), time_step

    def _swing(self, states: Array, torques: Array, max_speed: float) -> Array:
        angle, speed = states.T
        total = self.weight_torque * np.sin(angle) - self.damping * speed + torques
        speed = np.clip(speed + self.time_step * total / self.inertia, -max_speed, max_speed)
        return np.column_stack([angle + self.time_step * speed, speed])


class PendulumBalance(_Pendulum):
    """Keep a pendulum upright with a torque of ±`torque` N m.

    Observation: θ, ω. Reward: 1 a step. Ending: |θ| exceeds `max_angle`.
    """

    sensor_names = ("angle", "angular_velocity")

    def __init__(
        self,
        mass: float = 1.0,
        length: float = 1.5,
        gravity: float = 9.8,
        damping: float = 0.05,
        torque: float = 7.5,
        max_angle: float = 0.26,
        time_step: float = 0.02,
    ) -> None:
        super().__init__([-torque, torque], mass, length, gravity, damping, time_step)
        self.max_angle = float(max_angle)

    def initial_states(self, count: int, rng: np.random.Generator) -> Array:
        return rng.uniform(-0.05, 0.05, (count, 2))

    def advance(self, states: Array, forces: Array) -> tuple[Array, Array, Array]:
        states = self._swing(states, forces, np.inf)
        return states, np.ones(len(states)), np.abs(states[:, 0]) > self.max_angle


class PendulumSwingUp(_Pendulum):
    """Swing a pendulum up from hanging, with a torque too weak to lift it directly.

    Observation: cos θ, sin θ, ω. Reward: cos θ. It never ends.
    """

    sensor_names = ("cos_angle", "sin_angle", "angular_velocity")

    def __init__(
        self,
        mass: float = 1.0,
        length: float = 1.0,
        gravity: float = 9.8,
        damping: float = 0.01,
        torque: float = 2.0,
        max_speed: float = 8.0,
        time_step: float = 0.05,
    ) -> None:
        super().__init__([-torque, 0, torque], mass, length, gravity, damping, time_step)
        self.max_speed = float(max_speed)

    def initial_states(self, count: int, rng: np.random.Generator) -> Array:
        return rng.uniform([np.pi - 0.5, -0.5], [np.pi + 0.5, 0.5], (count, 2))

    def advance(self, states: Array, forces: Array) -> tuple[Array, Array, Array]:
        states = self._swing(states, forces, self.max_speed)
        return states, np.cos(states[:, 0]), np.zeros(len(states), bool)

    def observe(self, states: Array) -> Array:
        return np.column_stack([np.cos(states[:, 0]), np.sin(states[:, 0]), states[:, 1]])

    def states_behind(self, observations: Array) -> Array:
        cos, sin, speed = observations.T
        return np.column_stack([np.arctan2(sin, cos), speed])
