"""Wrappers around a user's environment that would change its task without any error."""

import pickle
import re
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

from distrl.core.errors import InputError

_MEANS, _SPREADS = {"mean", "mu"}, {"m", "sigma", "std", "var", "variance"}
_COUNTS = {"count", "n", "running", "seen"}


def _wrappers(env: gym.Env[Any, Any]) -> Iterator[gym.Wrapper[Any, Any, Any, Any]]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def with_time_limit(env: gym.Env[Any, Any], limit: int) -> gym.Env[Any, Any]:
    """The environment with episodes of `limit` steps, in place of any limit that it has."""
    for wrapper in _wrappers(env):
        if isinstance(wrapper, TimeLimit):
            wrapper._max_episode_steps = limit
    inner = env.unwrapped
    # A task's table or simulator is trusted only under wrappers that Gymnasium itself supplies.
    privileged = hasattr(inner, "P") or hasattr(inner, "simulate")
    if not (privileged or type(inner).__module__.startswith(("gymnasium.", "distrl."))):
        return _CheckedTimeLimit(env, limit)
    return env if isinstance(env, TimeLimit) else TimeLimit(env, limit)


class _CheckedTimeLimit(TimeLimit):
    """Refuses a limit that the environment's own `step` never lets an episode reach."""

    _longest = _cuts = 0

    def step(self, action: Any) -> Any:
        result = super().step(action)
        if (age := self._elapsed_steps or 0) > self._longest:
            self._longest, self._cuts = age, 0
        if result[3] and not result[2] and age < self._max_episode_steps:
            self._cuts = self._cuts + 1 if age == self._longest else 0
            # Episodes that are cut for another reason are seldom of one length, and a round one.
            if self._cuts >= (2 if age % 10 == 0 else 4):
                raise InputError(
                    f"max_episode_steps is {self._max_episode_steps:,}, but the environment cuts "
                    f"every episode at {age:,} steps itself. Give it a max_episode_steps argument "
                    "that sets its own limit, or ask for no more than that"
                )
        return result


def with_fixed_statistics(env: gym.Env[Any, Any], name: str) -> gym.Env[Any, Any]:
    """Refuse a wrapper that scales by running statistics, at once if it says that it does, and
    otherwise as soon as they move."""
    suspects = []
    for wrapper in _wrappers(env):
        if getattr(wrapper, "update_running_mean", False):
            raise _moving(wrapper, name)
        scales = isinstance(wrapper, gym.ObservationWrapper | gym.RewardWrapper)
        for holder in (wrapper, *(v for v in vars(wrapper).values() if v is not wrapper.env)):
            words = _words(" ".join(map(str, getattr(holder, "__dict__", ()))))
            if words & _COUNTS and words & _MEANS and (scales or words & _SPREADS):
                suspects.append((wrapper, holder))
    return _FixedStatistics(env, name, suspects) if suspects else env


class _FixedStatistics(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], name: str, suspects: list[tuple[Any, Any]]) -> None:
        super().__init__(env)
        self._name = name
        self._suspects = [(wrapper, holder, _means(holder)) for wrapper, holder in suspects]

    def reset(self, **arguments: Any) -> Any:
        return self._checked(self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._checked(self.env.step(action))

    def _checked(self, result: Any) -> Any:
        for wrapper, holder, means in self._suspects:
            if _means(holder) != means:
                raise _moving(wrapper, self._name)
        return result


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z]+", text.lower()))


def _means(holder: object) -> bytes:
    held = vars(holder).items()
    return pickle.dumps([v for key, v in held if _words(key) & _MEANS and not callable(v)])


def _moving(wrapper: object, name: str) -> InputError:
    return InputError(
        f"The wrapper {type(wrapper).__name__} of '{name}' keeps running statistics. While they "
        "change, the same state reads differently from step to step, and a stored policy's inputs "
        "lose their meaning. Remove the wrapper, since distrl scales sensors and rewards itself, "
        "or freeze it with fixed statistics."
    )
