"""A pole hinged on a cart."""

import numpy as np

from distrl.core.arrays import Array
from distrl.envs.families.base import Family


class _CartPole(Family):
    """State: cart position x (m), its velocity, pole angle θ from upright (rad), and ω.

    Dynamics: the frictionless equations of Barto, Sutton and Anderson (1983), by semi-implicit
    Euler, under a force of ±`force` N.
    """

    def __init__(
        self,
        cart_mass: float = 1.0,
        pole_mass: float = 0.1,
        half_length: float = 0.5,
        gravity: float = 9.8,
        force: float = 10.0,
        track: float = 2.4,
        time_step: float = 0.02,
    ) -> None:
        super().__init__(
            [-force, force],
            cart_mass=cart_mass,
            pole_mass=pole_mass,
            half_length=half_length,
            track=track,
            time_step=time_step,
        )
        self.total_mass, self.pole_mass = cart_mass + pole_mass, pole_mass
        self.half_length, self.gravity = half_length, float(gravity)
        self.track, self.time_step = track, time_step

    def _roll(self, states: Array, forces: Array) -> Array:
        position, velocity, angle, speed = states.T
        sin, cos = np.sin(angle), np.cos(angle)
        share = self.pole_mass / self.total_mass
        push = forces / self.total_mass + share * self.half_length * speed**2 * sin
        spin = (self.gravity * sin - cos * push) / (self.half_length * (4 / 3 - share * cos**2))
        velocity = velocity + self.time_step * (push - share * self.half_length * spin * cos)
        speed = speed + self.time_step * spin
        return np.column_stack(
            [position + self.time_step * velocity, velocity, angle + self.time_step * speed, speed]
        )


class CartPoleBalance(_CartPole):
    """Keep the pole upright and the cart on its track.

    Observation: the state. Reward: 1 a step. Ending: |θ| exceeds 12 degrees, or |x| `track`.
    """

    sensor_names = ("position", "velocity", "angle", "angular_velocity")

    def initial_states(self, count: int, rng: np.random.Generator) -> Array:
        return rng.uniform(-0.05, 0.05, (count, 4))

    def advance(self, states: Array, forces: Array) -> tuple[Array, Array, Array]:
        states = self._roll(states, forces)
        fallen = (np.abs(states[:, 0]) > self.track) | (np.abs(states[:, 2]) > np.radians(12))
        return states, np.ones(len(states)), fallen


class CartPoleSwingUp(_CartPole):
    """Swing the pole up from hanging, and hold it there.

    Observation: x, its velocity, cos θ, sin θ, ω. Reward: (1 + cos θ) / 2, which is never
    negative, so that leaving the track does not pay. Ending: |x| exceeds `track`.
    """

    sensor_names = ("position", "velocity", "cos_angle", "sin_angle", "angular_velocity")

    def initial_states(self, count: int, rng: np.random.Generator) -> Array:
        return rng.uniform(-0.1, 0.1, (count, 4)) + np.array([0, 0, np.pi, 0])

    def advance(self, states: Array, forces: Array) -> tuple[Array, Array, Array]:
        states = self._roll(states, forces)
        return states, (1 + np.cos(states[:, 2])) / 2, np.abs(states[:, 0]) > self.track

    def observe(self, states: Array) -> Array:
        angle = states[:, 2]
        return np.column_stack([states[:, :2], np.cos(angle), np.sin(angle), states[:, 3]])

    def states_behind(self, observations: Array) -> Array:
        position, velocity, cos, sin, speed = observations.T
        return np.column_stack([position, velocity, np.arctan2(sin, cos), speed])
