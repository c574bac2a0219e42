"""Between a task's own observations and actions, and flat vectors.

A space is given as the JSON that describes it. This module needs NumPy alone, because its text is
part of every exported policy.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


def parts(space: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    """The keys and spaces inside a Dict or a Tuple."""
    return list(zip(space["keys"], space["spaces"], strict=True))


def flatten(space: dict[str, Any], observation: Any) -> Any:
    """A new vector of floats, with discrete values one-hot."""
    if "spaces" in space:
        return np.concatenate([flatten(part, observation[key]) for key, part in parts(space)])
    values = np.array(observation, dtype=float).ravel()
    if values.size != (declared := math.prod(space["shape"])):
        raise ValueError(f"it has {values.size} values, but its space declares {declared}")
    if "counts" not in space:
        return values
    choices = zip(values, space["starts"], space["counts"], strict=True)
    hot = np.concatenate([value == start + np.arange(count) for value, start, count in choices])
    if hot.sum() != values.size:
        raise ValueError(f"{observation!r} is outside its {space['type']} space")
    return hot.astype(float)


def action_from(space: dict[str, Any], values: Iterator[float]) -> Any:
    """The member of the action space that an action vector stands for."""
    if "spaces" in space:
        built = {key: action_from(part, values) for key, part in parts(space)}
        return built if space["type"] == "Dict" else tuple(built.values())
    if space["type"] == "Discrete":
        return int(next(values))
    count = math.prod(space["shape"])
    return np.fromiter(values, float, count).reshape(space["shape"]).astype(space["dtype"])


def action_values(space: dict[str, Any], action: Any) -> Any:
    """The inverse of `action_from`."""
    if "spaces" in space:
        return np.concatenate([action_values(part, action[key]) for key, part in parts(space)])
    return np.array(action, dtype=float).ravel()


def through_filter(function: Callable[..., Any], observation: Any, action: Any) -> Any:
    """What an action filter returns. It takes the observation and the action, or the action."""
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    alone = len(required) == 1 and required[0].kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD
    return function(action) if alone else function(observation, action)


def unbatched(space: dict[str, Any], observation: Any) -> list[Any] | None:
    """The rows of a batch of observations, or None for a single observation."""
    if "spaces" not in space:
        return list(observation) if np.ndim(observation) > len(space["shape"]) else None
    columns = [unbatched(part, observation[key]) for key, part in parts(space)]
    if any(column is None for column in columns):
        return None
    return [dict(zip(space["keys"], row, strict=True)) for row in zip(*columns, strict=True)]
