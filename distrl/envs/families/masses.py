"""Masses on springs and dampers."""

import numpy as np

from distrl.core.arrays import Array
from distrl.envs.families.base import Family


class SingleMass(Family):
    """Hold a mass, tied to a wall, at `goal`.

    State: position x (m) and velocity v. Dynamics: m dv/dt = u - stiffness * x - damping * v, with
    u in {-force, 0, force} N. Reward: 1 within `tolerance` of the goal, else -1. It never ends.
    """

    sensor_names = ("position", "velocity")

    def __init__(
        self,
        mass: float = 1.0,
        stiffness: float = 5.0,
        damping: float = 0.5,
        force: float = 15.0,
        goal: float = 1.0,
        tolerance: float = 0.15,
        time_step: float = 0.02,
    ) -> None:
        super().__init__([-force, 0, force], mass=mass, tolerance=tolerance, time_step=time_step)
        self.mass, self.stiffness, self.damping = mass, float(stiffness), float(damping)
        self.goal, self.tolerance, self.time_step = float(goal), tolerance, time_step

    def initial_states(self, count: int, rng: np.random.Generator) -> Array:
        return rng.uniform(-1, 1, (count, 2))

    def advance(self, states: Array, forces: Array) -> tuple[Array, Array, Array]:
        position, velocity = states.T
        total = forces - self.stiffness * position - self.damping * velocity
        velocity = velocity + self.time_step * total / self.mass
        position = position + self.time_step * velocity
        rewards = np.where(np.abs(position - self.goal) < self.tolerance, 1.0, -1.0)
        return np.column_stack([position, velocity]), rewards, np.zeros(len(states), bool)


class DoubleMass(Family):
    """Hold the inner of two masses at `goal` by pushing the outer one.

    State: position (m) and velocity of the inner mass, then of the outer. One spring and damper
    tie the inner mass to a wall, and a second pair, `coupling`, ties the masses together.
    Forces: -1, -2/3, 0, 2/3 and 1 times `force`. Reward: 10 while the inner mass is within
    `tolerance` of the goal and slower than `max_speed`, else -10. It never ends.
    """

    sensor_names = ("inner_position", "inner_velocity", "outer_position", "outer_velocity")

    def __init__(
        self,
        inner_mass: float = 0.5,
        outer_mass: float = 0.5,
        stiffness: float = 5.0,
        damping: float = 0.5,
        coupling: float = 20.0,
        coupling_damping: float = 2.0,
        force: float = 15.0,
        goal: float = 1.0,
        tolerance: float = 0.2,
        max_speed: float = 3.0,
        time_step: float = 0.02,
    ) -> None:
        super().__init__(
            [force * share for share in (-1, -2 / 3, 0, 2 / 3, 1)],
            inner_mass=inner_mass,
            outer_mass=outer_mass,
            tolerance=tolerance,
            max_speed=max_speed,
            time_step=time_step,
        )
        self.masses = np.array([inner_mass, outer_mass])
        self.stiffness, self.damping = float(stiffness), float(damping)
        self.coupling, self.coupling_damping = float(coupling), float(coupling_damping)
        self.goal, self.tolerance, self.max_speed = float(goal), tolerance, max_speed
        self.time_step = time_step

    def initial_states(self, count: int, rng: np.random.Generator) -> Array:
        return np.tile(rng.uniform(-1, 1, (count, 2)), 2)

    def advance(self, states: Array, forces: Array) -> tuple[Array, Array, Array]:
        inner, inner_speed, outer, outer_speed = states.T
        link = self.coupling * (outer - inner) + self.coupling_damping * (outer_speed - inner_speed)
        wall = self.stiffness * inner + self.damping * inner_speed
        totals = np.column_stack([link - wall, forces - link])
        states = states.copy()
        states[:, 1::2] += self.time_step * totals / self.masses
        states[:, 0::2] += self.time_step * states[:, 1::2]
        near = np.abs(states[:, 0] - self.goal) < self.tolerance
        held = near & (np.abs(states[:, 1]) < self.max_speed)
        return states, np.where(held, 10.0, -10.0), np.zeros(len(states), bool)
