"""An FMU's task as a Gymnasium environment."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.envs.fmu.instance import Instance, Reading
from distrl.envs.fmu.task import FmuTask, Range, Wiring
from distrl.envs.fmu.variables import Variable


class FmuEnv(gym.Env[Array, Any]):
    """A step holds the actions for `dt`, and the formulas read the values at its end.

    An episode terminates when `fails` holds, or when the FMU ends the simulation. If such an ending
    `is_a_goal`, the step's info tells the two apart.
    """

    def __init__(self, task: FmuTask, kwargs: Mapping[str, Any], is_a_goal: bool = False) -> None:
        self.wiring = wiring = Wiring(task, kwargs)
        observed, actions, goals = wiring.observed, wiring.actions, wiring.set_points
        self.dt, self._is_a_goal = task.spec.step, is_a_goal
        self.sensor_names = [*(variable.name for variable in observed), *goals]
        self.control_names = [variable.name for variable in actions]
        self.set_points, self.goals = wiring.tracked(), list(goals)
        self.units = {each.name: each.unit for each in (*observed, *actions, *wiring.told)}
        self.units |= {goal: self.units[name] for name, goal in self.set_points.items()}
        low, high = np.array([*((v.low, v.high) for v in observed), *goals.values()], float).T
        self.observation_space = gym.spaces.Box(low, high, dtype=np.float64)
        self.action_space = _action_space(actions)
        # What the plant has until a delayed command reaches it. Each episode may draw another.
        self.initial_action = self._within_range(
            [np.mean(wiring.starts.get(v, v.start)) for v in actions]
        )
        self._reading = Reading([each for each in (*observed, *wiring.used) if each not in actions])
        self._values: dict[str, float] = {}
        self._instance = Instance(task.archive)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        wiring, rng = self.wiring, self.np_random
        goals = {name: rng.uniform(*ends) for name, ends in wiring.set_points.items()}
        starts = {variable: _drawn(variable, ends, rng) for variable, ends in wiring.starts.items()}
        self._instance.start(starts | {variable: goals[variable.name] for variable in wiring.told})
        self._values = goals | {v.name: float(starts.get(v, v.start)) for v in wiring.actions}
        self.initial_action = self._within_range([self._values[v.name] for v in wiring.actions])
        with self._instance.explaining():
            self._values |= self._instance.get(self._reading)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        wiring, instance, values = self.wiring, self._instance, self._values
        numbers = np.hstack(action) if isinstance(action, tuple) else np.ravel(action)
        commands = []
        for (variable, (low, high)), number in zip(
            wiring.actions.items(), numbers.tolist(), strict=True
        ):
            values[variable.name] = number = float(min(max(number, low), high))
            commands.append((variable, number if variable.real else round(number)))
        with instance.explaining():
            instance.set(commands)
            ended = instance.step(self.dt)
            values |= instance.get(self._reading)
        observation, failed = self._observation(), bool(wiring.fails and wiring.fails.at(values))
        over = failed or ended
        info = {"is_success": not failed} if over and self._is_a_goal else {}
        return observation, wiring.reward.at(values), over, False, info

    def states(self) -> Array:
        """The present values of what the solver integrates, as far as the FMU declares that."""
        states = Reading([each for each in self.wiring.model.variables.values() if each.state])
        with self._instance.explaining():
            return np.array(list(self._instance.get(states).values()))

    def close(self) -> None:
        self._instance.close()

    def _within_range(self, action: list[Any]) -> Array:
        return np.array(action, float).clip(*np.transpose(list(self.wiring.actions.values())))

    def _observation(self) -> Array:
        for name, value in self._values.items():
            if not math.isfinite(value):
                raise InputError(
                    f"{self.wiring.model.name} gave {value} for '{name}', so its solver has "
                    "probably diverged. End such an episode earlier with `fails`, or export the "
                    "FMU with a shorter internal step."
                )
        return np.array([self._values[name] for name in self.sensor_names])


def _drawn(variable: Variable, ends: Range, rng: np.random.Generator) -> Any:
    if ends[0] == ends[1]:
        return ends[0]
    return rng.uniform(*ends) if variable.real else int(rng.integers(*ends, endpoint=True))


def _action_space(actions: Mapping[Variable, Range]) -> gym.Space[Any]:
    """Integer and boolean inputs are discrete controls."""
    if all(variable.real for variable in actions):
        low, high = np.array(list(actions.values())).T
        return gym.spaces.Box(low, high, dtype=np.float64)
    parts = [
        gym.spaces.Box(low, high, (1,), np.float64)
        if variable.real
        else gym.spaces.Discrete(min(high - low + 1, 2**31), start=low)
        for variable, (low, high) in actions.items()
    ]
    return parts[0] if len(parts) == 1 else gym.spaces.Tuple(parts)
