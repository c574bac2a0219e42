"""Weaker, stronger or slower actuators, for any task with continuous controls."""

from collections import deque
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.transitions import Transitions

# The dot keeps these names apart from any constructor's own arguments.
PREFIX = "actuator."
_GAINS, _LAGS = (0.5, 2.0), (0.0, 0.8)
_MOST_SEPARATE_GAINS, _LONGEST_DELAY = 8, 100


def takes_a_gain(action_set: ActionSet) -> Array:
    """For each control. Where its range does not hold zero, a gain pins it to a bound."""
    low, high = action_set.bounds
    return (low <= 0) & (high >= 0)


def usual_ranges(action_set: ActionSet) -> dict[str, tuple[float, float]]:
    """What `--vary actuators` stands for."""
    scaled = takes_a_gain(action_set)
    if 1 < len(scaled) <= _MOST_SEPARATE_GAINS:
        gains = [f"gain_{index}" for index in np.flatnonzero(scaled)]
    else:
        gains = ["gain"] if scaled.all() else []
    return {PREFIX + gain: _GAINS for gain in gains} | {PREFIX + "lag": _LAGS}


def applied_actions(
    values: dict[str, float], steps: Transitions, bounds: tuple[Array, Array]
) -> Array:
    """What `Actuators` with those arguments would make of the commands in the ordered steps."""
    actuators, applied = _Filter(*bounds, values), np.empty_like(steps.actions)
    for row, (command, first) in enumerate(zip(steps.actions, steps.first_rows, strict=True)):
        if first:
            actuators.reset()
        applied[row] = actuators(command)
    return applied


def has_actuators(space: gym.Space[Any]) -> bool:
    return isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating)


class Actuators(gym.Wrapper[Any, Any, Any, Any]):
    """applied = lag * (the last applied) + (1 - lag) * gain * command, within the action's bounds.

    `actuator.delay` is how many steps late a command arrives; a fraction mixes two commands.
    `actuator.gain` multiplies every control, and `actuator.gain_N` the one in place N. Before an
    episode's first command, the plant has the task's `initial_action`, or else zero.
    """

    def __init__(self, env: gym.Env[Any, Any], arguments: dict[str, float]) -> None:
        super().__init__(env)
        if not has_actuators(space := env.action_space):
            raise InputError(f"Actuator gains and lags need a Box of real actions, not {space}.")
        assert isinstance(space, gym.spaces.Box)
        self._dtype, self._filter = space.dtype, _Filter(space.low, space.high, arguments)

    def adjust(self, changes: dict[str, float]) -> None:
        self._filter.adjust(changes)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        start = self.env.reset(seed=seed, **({"options": options} if options else {}))
        self._filter.reset(getattr(self.env.unwrapped, "initial_action", 0.0))
        return start

    def step(self, action: Any) -> Any:
        return self.env.step(self._filter(action).astype(self._dtype))


class _Filter:
    def __init__(self, low: Array, high: Array, arguments: dict[str, float]) -> None:
        self._low, self._high, self._arguments = low, high, dict[str, float]()
        self.adjust(arguments)
        self.reset()

    def adjust(self, changes: dict[str, float]) -> None:
        self._arguments = arguments = self._arguments | changes
        names = [f"{PREFIX}gain_{index}" for index in range(self._low.size)]
        for unknown in arguments.keys() - {
            *names,
            f"{PREFIX}gain",
            f"{PREFIX}lag",
            f"{PREFIX}delay",
        }:
            raise InputError(
                f"There is no '{unknown}'. The names are {PREFIX}lag, {PREFIX}delay, "
                f"{PREFIX}gain, and {names[0]} to {names[-1]}."
            )
        for name, value in changes.items():
            if not isinstance(value, Real):
                raise InputError(f"{name} must be a number, not {value!r}.")
        self._lag = float(arguments.get(f"{PREFIX}lag", 0))
        if not 0 <= self._lag < 1:
            raise InputError(f"{PREFIX}lag must be at least 0 and under 1, not {self._lag}.")
        self._delay = float(arguments.get(f"{PREFIX}delay", 0))
        if not 0 <= self._delay <= _LONGEST_DELAY:
            raise InputError(
                f"{PREFIX}delay must be from 0 to {_LONGEST_DELAY} steps, not {self._delay}."
            )
        gains = np.reshape([float(arguments.get(name, 1)) for name in names], self._low.shape)
        self._gains = gains * float(arguments.get(f"{PREFIX}gain", 1))

    def reset(self, initial: Any = 0.0) -> None:
        self._applied, size = np.zeros(self._low.shape) + initial, _LONGEST_DELAY + 2
        self._commands = deque([self._applied] * size, size)

    def __call__(self, action: Array) -> Array:
        self._commands.appendleft(self._gains * np.array(action, float))
        steps, share = divmod(self._delay, 1)
        later, earlier = self._commands[int(steps)], self._commands[int(steps) + 1]
        arriving = later + share * (earlier - later)
        wanted = self._lag * self._applied + (1 - self._lag) * arriving
        self._applied = wanted.clip(self._low, self._high)
        return self._applied
