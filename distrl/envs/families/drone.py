"""A quadrotor that must fly to a point and hover there."""

from math import cos, exp, hypot, sin, tan
from typing import Any

import gymnasium as gym
import numpy as np

from distrl.core.arrays import Array

_GRAVITY, _STEP_SECONDS = 9.81, 0.05
# A rotor's full thrust in newtons, the arm in metres, and its twist in metres for each newton.
_THRUST, _ARM, _TWIST = 4.9, 0.12, 0.04
_INERTIA, _SPIN_DAMPING = 0.04, 1.5
_MOST_TILT, _MOST_DISTANCE = 1.1, 4.0
_START = np.repeat([1.5, 0.3, 0.15, 0.2], 3)


class Drone(gym.Env[Array, Array]):
    """A rigid body with four rotors in a cross, stepped by semi-implicit Euler at 20 Hz.

    Observation: position (m), velocity, roll, pitch and yaw (rad), and the body's rates.
    Action: each rotor's throttle, from -1 for off to 1 for full.
    Reward: up to 1 a step, for being near the origin and turning little.
    Ending: a tilt of 63 degrees, or 4 m from the origin.

    Args:
        mass: in kg. At 1, half throttle hovers.
        worn: the share of its thrust that the first rotor has lost.
        drag: in 1/s.
        wind: along x, in m/s.
        noise: the deviation of each sensor.
    """

    sensor_names = (
        "x", "y", "z", "x_speed", "y_speed", "z_speed",
        "roll", "pitch", "yaw", "roll_rate", "pitch_rate", "yaw_rate",
    )  # fmt: skip
    dt = _STEP_SECONDS

    def __init__(
        self,
        mass: float = 1.0,
        worn: float = 0.0,
        drag: float = 0.3,
        wind: float = 0.0,
        noise: float = 0.0,
    ) -> None:
        if not (mass > 0 and 0 <= worn <= 1 and noise >= 0):
            raise ValueError("mass must be positive, worn from 0 to 1, and noise at least 0")
        self._mass, self._drag, self._wind, self._noise = mass, drag, wind, noise
        self._thrusts = _THRUST / 2 * np.array([1 - worn, 1, 1, 1])
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (12,), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (4,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.uniform(-_START, _START)
        return self._sensed(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        front, left, back, right = (self._thrusts * (1 + np.clip(action, -1, 1))).tolist()
        position, velocity, angles, rates = self._state.reshape(4, 3)
        torques = (
            _ARM * (left - right),
            _ARM * (back - front),
            _TWIST * (front - left + back - right),
        )
        rates += _STEP_SECONDS * (np.array(torques) / _INERTIA - _SPIN_DAMPING * rates)
        (roll, pitch, yaw), (p, q, r) = angles.tolist(), rates.tolist()
        turning = q * sin(roll) + r * cos(roll)
        slopes = p + turning * tan(pitch), q * cos(roll) - r * sin(roll), turning / cos(pitch)
        angles += _STEP_SECONDS * np.array(slopes)
        lean, lift = cos(roll) * sin(pitch), (front + left + back + right) / self._mass
        pushes = (
            lift * (lean * cos(yaw) + sin(roll) * sin(yaw)) + self._drag * self._wind,
            lift * (lean * sin(yaw) - sin(roll) * cos(yaw)),
            lift * cos(roll) * cos(pitch) - _GRAVITY,
        )
        velocity += _STEP_SECONDS * (pushes - self._drag * velocity)
        position += _STEP_SECONDS * velocity
        distance = hypot(*position)
        crashed = bool(np.abs(angles[:2]).max() > _MOST_TILT or distance > _MOST_DISTANCE)
        reward = exp(-0.8 * distance - 0.1 * hypot(p, q, r) - 0.2 * abs(yaw))
        return self._sensed(), reward, crashed, False, {}

    def _sensed(self) -> Array:
        return (
            self.np_random.normal(self._state, self._noise) if self._noise else self._state.copy()
        )
