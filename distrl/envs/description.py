"""What an environment says about itself: the names of its sensors, and the length of a step."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from distrl.core.errors import InputError


def sensor_names(env: gym.Env[Any, Any], task: str) -> list[str]:
    """One name for each value of the flattened observation, in that order.

    A Dict's keys name its values. Gymnasium sorts those keys, so a list that the environment's
    author wrote cannot be trusted to follow them.
    """
    space, count = env.observation_space, spaces.flatdim(env.observation_space)
    if isinstance(space, spaces.Dict):
        return list(_key_names(space, ""))
    inner = env.unwrapped
    given = getattr(inner, "sensor_names", None)
    names = list(map(str, given)) if isinstance(given, list | tuple | np.ndarray) else []
    if len(names) != count or space != inner.observation_space:
        return [f"obs_{index}" for index in range(count)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two sensors of '{task}' are named '{twice[0]}'. Give each its own name.")
    return names


def _key_names(space: Space[Any], prefix: str) -> Iterator[str]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _key_names(part, f"{prefix}.{key}" if prefix else str(key))
    elif (count := spaces.flatdim(space)) == 1:
        yield prefix
    else:
        yield from (f"{prefix}_{index}" for index in range(count))


def step_seconds(env: gym.Env[Any, Any]) -> float | None:
    """How long a step lasts, if the environment says so in `dt` or in `metadata["dt"]`."""
    for stated in (getattr(env.unwrapped, "dt", None), env.unwrapped.metadata.get("dt")):
        if (
            isinstance(stated, Real)
            and not isinstance(stated, bool)
            and 0 < float(stated) < math.inf
        ):
            return float(stated)
    return None
