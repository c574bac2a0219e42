"""A task's Gymnasium spaces: which are supported, and how they are described and stored."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from distrl.core import codec
from distrl.core.actions import ActionSet, Control
from distrl.core.arrays import Array
from distrl.core.errors import InputError

MAX_SENSORS = 512
MAX_CONTROLS = 32
MAX_DISCRETE_VALUES = 512
_SMALLEST_IMAGE_SIDE = 16
# A bound beyond this stands for "no bound", and says nothing about sensible actions.
_HUGE = 1e8


@dataclass(frozen=True)
class Spaces:
    """`logged_values` are, for each discrete control of a log, the values that were really used."""

    observation_space: Space[Any]
    action_space: Space[Any]
    logged_values: tuple[tuple[float, ...], ...] = ()

    def __post_init__(self) -> None:
        for leaf in _leaves(self.observation_space):
            if sum(side >= _SMALLEST_IMAGE_SIDE for side in leaf.shape or ()) > 1:
                raise InputError(
                    f"The observation, of shape {leaf.shape}, is an image. Wrap the environment "
                    "in an encoder that turns it into a few numbers."
                )
        if not 0 < self.sensors <= MAX_SENSORS:
            raise InputError(
                f"The task has {self.sensors} sensors, counting each discrete value as one, and "
                f"the limit is 1 to {MAX_SENSORS}. Wrap it in an encoder that gives fewer."
            )
        leaves = list(_leaves(self.action_space))
        controls = sum(math.prod(leaf.shape or ()) for leaf in leaves)
        values = sum(map(len, self.logged_values)) or sum(map(spaces.flatdim, leaves))
        if not 0 < controls <= MAX_CONTROLS or values > MAX_DISCRETE_VALUES:
            raise InputError(
                f"The action space {self.action_space} is past the limits: 1 to {MAX_CONTROLS} "
                f"dimensions, and {MAX_DISCRETE_VALUES} discrete values in all. Wrap the "
                "environment so that it offers fewer."
            )

    @cached_property
    def sensors(self) -> int:
        return sum(map(spaces.flatdim, _leaves(self.observation_space)))

    @cached_property
    def action_set(self) -> ActionSet:
        if self.logged_values:
            return ActionSet(tuple(Control(v[0], v[-1], True, v) for v in self.logged_values))
        return ActionSet(tuple(c for leaf in _leaves(self.action_space) for c in _controls(leaf)))

    @cached_property
    def action_bounds(self) -> Array:
        """(2, controls): each control's own limits, however wide."""
        bounds: list[tuple[float, float]] = []
        for leaf in _leaves(self.action_space):
            if isinstance(leaf, spaces.Box):
                bounds += zip(leaf.low.ravel().tolist(), leaf.high.ravel().tolist(), strict=True)
            else:
                bounds += [(-math.inf, math.inf)] * math.prod(leaf.shape or ())
        return np.array(bounds, float).T

    def require_bounded_actions(self, task: str) -> None:
        """No range is safe to guess: a narrow one loses the return, and a wide one the plant."""
        leaves = (leaf for leaf in _leaves(self.action_space) if isinstance(leaf, spaces.Box))
        for leaf in leaves:
            if (leaf.low < -_HUGE).any() or (leaf.high > _HUGE).any():
                raise InputError(
                    f"The action space of '{task}', {leaf}, lacks a bound, so distrl cannot know "
                    "which actions to try. Give its Box the lowest and the highest action that "
                    f"the actuator may take, each within {_HUGE:g} of zero."
                )

    @property
    def finite(self) -> bool:
        """Whether states and actions can be listed."""
        both = self.observation_space, self.action_space
        return all(isinstance(space, spaces.Discrete) for space in both)

    def flatten(self, observation: Any) -> Array:
        return codec.flatten(self.description["observation_space"], observation)

    def observation(self, vector: Array) -> Any:
        """The inverse of `flatten`. A discrete value is the one with the largest entry."""
        vector, first = vector.copy(), 0
        for leaf in _leaves(self.observation_space):
            counts = _describe(leaf).get("counts")
            for count in counts or ():
                vector[first : first + count] = (
                    np.arange(count) == vector[first : first + count].argmax()
                )
                first += count
            first += 0 if counts else spaces.flatdim(leaf)
        return spaces.unflatten(self.observation_space, vector)

    def action(self, vector: Array) -> Any:
        return codec.action_from(self.description["action_space"], iter(vector))

    def actions(self, vectors: Array) -> Iterable[Any]:
        """`action` of each row, with the two common spaces done in one call."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return vectors[:, 0].astype(int).tolist()
        if isinstance(space, spaces.Box) and space.shape:
            return vectors.astype(space.dtype).reshape(-1, *space.shape)
        return [self.action(vector) for vector in vectors]

    def action_values(self, action: Any) -> Array:
        """The inverse of `action`."""
        return codec.action_values(self.description["action_space"], action)

    def action_vector(self, action: Any) -> Array:
        """`action_values`, raising ValueError for what is outside the action space."""
        vector = self.action_values(action)
        if len(vector) != len(self.action_set.controls) or not (
            self.action_set.holds(vector[None])[0] and self.action(vector) in self.action_space
        ):
            raise ValueError(f"{action!r} is outside the action space {self.action_space}")
        return self.action_values(self.action(vector))

    def clipped_vector(self, action: Any) -> Array:
        """`action_vector`, with continuous controls held to their bounds as most plants would."""
        values, (low, high) = self.action_values(action), self.action_bounds
        if len(values) != len(low) or not self.action_set.holds(values[None])[0]:
            raise ValueError(f"{values} is not in the action space {self.action_space}")
        return self.action_vector(self.action(values.clip(low, high)))

    @cached_property
    def description(self) -> dict[str, Any]:
        return {
            "observation_space": _describe(self.observation_space),
            "action_space": _describe(self.action_space),
            "logged_values": [list(values) for values in self.logged_values],
        }

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Spaces":
        return cls(
            _rebuild(description["observation_space"]),
            _rebuild(description["action_space"]),
            tuple(map(tuple, description["logged_values"])),
        )


def _leaves(space: Space[Any]) -> Iterator[Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _leaves(part)
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield space
    else:
        raise InputError(
            f"The space {space} is not supported. Wrap the environment so that it uses Gymnasium's "
            "Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
        )


def _controls(leaf: Space[Any]) -> list[Control]:
    if isinstance(leaf, spaces.Box):
        bounds = zip(leaf.low.ravel().tolist(), leaf.high.ravel().tolist(), strict=True)
        return [_continuous(low, high, leaf.low.dtype.kind != "f") for low, high in bounds]
    if isinstance(leaf, spaces.MultiBinary):
        return [Control(0, 1, discrete=True)] * math.prod(leaf.shape)
    described = _describe(leaf)
    ranges = zip(described["starts"], described["counts"], strict=True)
    return [Control(start, start + count - 1, discrete=True) for start, count in ranges]


def _continuous(low: float, high: float, whole: bool) -> Control:
    """Formats 1 and 2 hold policies of unbounded controls, which were learned in these ranges."""
    if low < -_HUGE:
        low = max(low, min(-1.0, high - 2))
    if high > _HUGE:
        high = min(high, max(1.0, low + 2))
    values = np.unique(np.linspace(low, high, 5).round()).tolist() if whole else ()
    return Control(float(low), float(high), False, tuple(values))


def _describe(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        inner = [_describe(part) for part in space.values()]
        return {"type": "Dict", "keys": list(space.keys()), "spaces": inner}
    if isinstance(space, spaces.Tuple):
        inner = [_describe(part) for part in space]
        return {"type": "Tuple", "keys": list(range(len(inner))), "spaces": inner}
    common = {"shape": list(map(int, space.shape or ())), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        # Bounds are text because JSON has no infinity.
        low, high = (list(map(repr, bound.ravel().tolist())) for bound in (space.low, space.high))
        return {"type": "Box", **common, "low": low, "high": high}
    if isinstance(space, spaces.Discrete):
        return {
            "type": "Discrete",
            **common,
            "starts": [int(space.start)],
            "counts": [int(space.n)],
        }
    if isinstance(space, spaces.MultiDiscrete):
        starts, counts = space.start.ravel().tolist(), space.nvec.ravel().tolist()
        return {"type": "MultiDiscrete", **common, "starts": starts, "counts": counts}
    return {"type": "MultiBinary", **common}


def _rebuild(space: dict[str, Any]) -> Space[Any]:
    if "spaces" in space:
        inner = [(key, _rebuild(part)) for key, part in codec.parts(space)]
        return spaces.Dict(inner) if space["type"] == "Dict" else spaces.Tuple(dict(inner).values())
    shape, dtype = space["shape"], np.dtype(space["dtype"]).type
    if space["type"] == "Box":
        low, high = (_bound(space[side], dtype).reshape(shape) for side in ("low", "high"))
        return spaces.Box(low, high, dtype=dtype)
    if space["type"] == "Discrete":
        discrete = spaces.Discrete(space["counts"][0], start=space["starts"][0])
        # Gymnasium 1.0 takes no dtype.
        discrete.dtype = np.dtype(dtype)
        return discrete
    if space["type"] == "MultiDiscrete":
        counts, starts = np.reshape(space["counts"], shape), np.reshape(space["starts"], shape)
        return spaces.MultiDiscrete(counts, dtype, start=starts)
    return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)


def _bound(texts: list[str], dtype: type) -> Array:
    return np.array(texts) == "True" if dtype is np.bool_ else np.array(texts).astype(dtype)
