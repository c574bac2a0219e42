"""What an environment says about itself: names, units, set points and the length of a step."""

import math
from collections.abc import Mapping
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
    count = checked.spaces.sensors
    names = _names(checked, "sensor", count, "observation_space")
    return names or [f"obs_{index}" for index in range(count)]


def labels(checked: CheckedEnv) -> dict[str, Any]:
    """Its `control_names`, `units` and `set_points`, as far as they fit under its wrappers."""
    sensors = sensor_names(checked)
    controls = _names(checked, "control", len(checked.spaces.action_set.controls), "action_space")
    units, set_points = (_texts(checked, name) for name in ("units", "set_points"))
    return {
        "control_names": controls,
        "units": {name: units[name] for name in (*sensors, *controls) if units.get(name)},
        "set_points": {n: set_points[n] for n in sensors if set_points.get(n) in sensors},
    }


def _names(checked: CheckedEnv, kind: str, count: int, space: str) -> list[str]:
    inner = checked.env.unwrapped
    given = getattr(inner, f"{kind}_names", None)
    names = list(map(str, given)) if isinstance(given, list | tuple | np.ndarray) else []
    if len(names) != count or getattr(checked.env, space) != getattr(inner, space):
        return []
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Two {kind}s of '{checked.name}' are named '{twice[0]}'. Give each its own name."
        )
    return names


def _texts(checked: CheckedEnv, attribute: str) -> dict[str, str]:
    given = getattr(checked.env.unwrapped, attribute, None)
    pairs = given.items() if isinstance(given, Mapping) else ()
    return {name: text for name, text in pairs if isinstance(text, str)}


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
