"""Noisy sensors, for any task whose observation is a Box of real numbers."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from distrl.core.errors import InputError, did_you_mean
from distrl.core.seeds import generator
from distrl.envs.checked import CheckedEnv
from distrl.envs.description import labels, sensor_names
from distrl.envs.fmu.env import FmuEnv

SENSOR = "sensor."
_NOISE = f"{SENSOR}noise"


class SensorNoise(gym.ObservationWrapper[Any, Any, Any]):
    """Adds Gaussian noise, whose standard deviation is in each sensor's own units.

    `sensor.noise` is for every sensor that is not a set point, and `sensor.noise.NAME` for one.
    Rewards and endings stay those of the true values.
    """

    def __init__(self, env: gym.Env[Any, Any], name: str, arguments: Mapping[str, Any]) -> None:
        super().__init__(env)
        space, checked = env.observation_space, CheckedEnv(env, name, owned=False)
        if not (isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating)):
            raise InputError(f"Sensor noise needs a Box of real observations, not {space}.")
        keys = {f"{_NOISE}.{sensor}": sensor for sensor in sensor_names(checked)}
        for key, value in arguments.items():
            if key != _NOISE and key not in keys:
                raise InputError(
                    f"There is no '{key}'.{did_you_mean(key, [_NOISE, *keys])} The names are "
                    f"{_NOISE}, and for one sensor such as {next(iter(keys))}."
                )
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise InputError(f"{key} is a standard deviation, at least 0, not {value!r}.")
        inner = env.unwrapped
        exact = inner.goals if isinstance(inner, FmuEnv) else labels(checked)["set_points"].values()
        usual = arguments.get(_NOISE, 0)
        spreads = [arguments.get(key, usual * (each not in exact)) for key, each in keys.items()]
        self._spreads, self._rng = np.reshape(spreads, space.shape), np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # With a stream of its own, a seed gives the same starts with noise as without.
        if seed is not None:
            self._rng = generator(seed, "sensor noise")
        observation, info = self.env.reset(seed=seed, **({"options": options} if options else {}))
        return self.observation(observation), info

    def observation(self, observation: Any) -> Any:
        noise = self._spreads * self._rng.standard_normal(self._spreads.shape)
        return (observation + noise).astype(self.observation_space.dtype)
