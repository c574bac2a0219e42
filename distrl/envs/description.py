"""What an environment says about itself: the names of its sensors, and the length of a step."""

import math
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from distrl.core.errors import InputError
from distrl.core.key_names import key_names
from distrl.envs.checked import CheckedEnv


def sensor_names(checked: CheckedEnv) -> list[str]:
    """One name for each value of the flattened observation, in that order."""
    if keyed := key_names(checked.spaces.description["observation_space"]):
        return keyed
    env, count = checked.env, checked.spaces.sensors
    inner = env.unwrapped
    given = getattr(inner, "sensor_names", None)
    names = list(map(str, given)) if isinstance(given, list | tuple | np.ndarray) else []
    if len(names) != count or env.observation_space != inner.observation_space:
        return [f"obs_{index}" for index in range(count)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Two sensors of '{checked.name}' are named '{twice[0]}'. Give each its own name."
        )
    return names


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
