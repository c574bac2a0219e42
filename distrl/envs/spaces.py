"""Between a task's own observations and actions, and the flat vectors that distrl works on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from distrl.core.actions import MAX_MENU, ActionSet, Control
from distrl.core.arrays import Array
from distrl.core.errors import InputError

MAX_SENSORS = 64
MAX_CONTROLS = 16
# A bound beyond this stands for "no bound", and says nothing about sensible actions.
_HUGE = 1e6


@dataclass(frozen=True)
class Spaces:
    observation_space: Space[Any]
    action_space: Space[Any]

    def __post_init__(self) -> None:
        if not isinstance(self.observation_space, spaces.Box):
            raise InputError(
                f"The observation space {self.observation_space} is not supported. "
                "Wrap the environment so that it observes a Box."
            )
        if not isinstance(self.action_space, spaces.Box | spaces.Discrete):
            raise InputError(
                f"The action space {self.action_space} is not supported. "
                "Wrap the environment so that it takes Discrete or Box actions."
            )
        if self.sensors > MAX_SENSORS:
            raise InputError(
                f"The task has {self.sensors} sensors, and the limit is {MAX_SENSORS}. "
                "Wrap it in an encoder that gives fewer."
            )
        limit = MAX_MENU if isinstance(self.action_space, spaces.Discrete) else MAX_CONTROLS
        if spaces.flatdim(self.action_space) > limit:
            raise InputError(
                f"The action space {self.action_space} is too large: the limits are {MAX_MENU} "
                f"discrete actions and {MAX_CONTROLS} continuous dimensions."
            )

    @cached_property
    def sensors(self) -> int:
        return spaces.flatdim(self.observation_space)

    @cached_property
    def action_set(self) -> ActionSet:
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return ActionSet((Control(int(space.start), int(space.start + space.n - 1), True),))
        assert isinstance(space, spaces.Box)
        bounds = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
        return ActionSet(tuple(_continuous(low, high) for low, high in bounds))

    def flatten(self, observation: Any) -> Array:
        # A copy, since an environment may reuse its buffer.
        return np.array(observation, dtype=float).ravel()

    def action(self, vector: Array) -> Any:
        """The member of the action space that a row of `action_set.menu` stands for."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return int(vector[0])
        assert isinstance(space, spaces.Box)
        return vector.reshape(space.shape).astype(space.dtype)

    def describe(self) -> dict[str, Any]:
        return {
            "observation_space": _describe(self.observation_space),
            "action_space": _describe(self.action_space),
        }

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Spaces":
        return cls(**{role: _rebuild(space) for role, space in description.items()})


def _continuous(low: float, high: float) -> Control:
    if low < -_HUGE:
        low = min(-1.0, high - 2)
    if high > _HUGE:
        high = max(1.0, low + 2)
    return Control(low, high, discrete=False)


def _describe(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    assert isinstance(space, spaces.Box)
    # Bounds are text because JSON has no infinity.
    low, high = space.low.astype(str).tolist(), space.high.astype(str).tolist()
    return {"type": "Box", "low": low, "high": high, "dtype": str(space.dtype)}


def _rebuild(description: dict[str, Any]) -> Space[Any]:
    if description["type"] == "Discrete":
        return spaces.Discrete(description["n"], start=description["start"])
    dtype = np.dtype(description["dtype"]).type
    low, high = (np.array(description[bound]).astype(dtype) for bound in ("low", "high"))
    return spaces.Box(low, high, dtype=dtype)
