"""One environment behind flat vectors, with everything that it returns checked."""

import math
from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym
import numpy as np

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.envs.spaces import Spaces

# Episodes of a task that declares no time limit are cut here.
DEFAULT_TIME_LIMIT = 1000


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    return env.spec.max_episode_steps if env.spec else None


class CheckedEnv:
    def __init__(self, env: gym.Env[Any, Any], name: str) -> None:
        self.env, self.name = env, name
        self.spaces = Spaces(env.observation_space, env.action_space)
        self.time_limit = time_limit(env) or DEFAULT_TIME_LIMIT
        self._age = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.env.close()

    def reset(self, seed: int | None) -> Array:
        self._age = 0
        result = self._call(self.env.reset, seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise self._refusal("reset must return (observation, info), as in Gymnasium")
        return self._observation(result[0])

    def step(self, action: Array) -> tuple[Array, float, bool, bool]:
        self._age += 1
        result = self._call(self.env.step, self.spaces.action(action))
        if not (isinstance(result, tuple) and len(result) == 5):
            raise self._refusal(
                "step must return (observation, reward, terminated, truncated, info), "
                "as in Gymnasium"
            )
        observation, reward, terminated, truncated, _ = result
        if not math.isfinite(reward := self._call(lambda: float(np.asarray(reward).item()))):
            raise self._refusal(f"the reward is {reward}; rewards must be finite")
        truncated = not terminated and (truncated or self._age >= self.time_limit)
        return self._observation(observation), reward, bool(terminated), bool(truncated)

    def _observation(self, observation: Any) -> Array:
        vector: Array = self._call(self.spaces.flatten, observation)
        if len(vector) != self.spaces.sensors:
            raise self._refusal(
                f"the observation has {len(vector)} values, "
                f"but observation_space declares {self.spaces.sensors}"
            )
        if not np.isfinite(vector).all():
            sensor = np.flatnonzero(~np.isfinite(vector))[0]
            raise self._refusal(f"sensor {sensor} is {vector[sensor]}; sensors must be finite")
        return vector

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise self._refusal(f"{type(error).__name__}: {error}") from error

    def _refusal(self, cause: str) -> InputError:
        when = f"step {self._age} of an episode" if self._age else "reset"
        return InputError(f"The environment of '{self.name}' failed at {when}: {cause}.")
