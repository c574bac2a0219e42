"""A task as a description from which its environment can be built in any process."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

import distrl.envs.families  # noqa: F401  (registers the shipped ids)
from distrl.core.errors import InputError, did_you_mean
from distrl.envs.checked import CheckedEnv


@dataclass(frozen=True)
class Task:
    """A task with its constructor arguments and the name to store it under.

    `env` is a library name, a Gymnasium id, a task YAML file, `file.py:Name`, an Env class or a
    function that returns an Env.
    """

    env: str | Path | Callable[..., gym.Env[Any, Any]]
    kwargs: dict[str, Any] = field(default_factory=dict)
    name: str | None = None


@dataclass(frozen=True)
class Recipe:
    """Everything needed to build an environment, on a machine that shares no disk with this one.

    Attributes:
        env: the Gymnasium id, or `file.py:Name`, or the name of a Python object.
        code: the text of the file, if `env` names one.
        maker: what builds it otherwise. It travels to workers, but is never stored.
    """

    name: str
    env: str
    kwargs: dict[str, Any]
    code: str | None = None
    maker: EnvSpec | Callable[..., gym.Env[Any, Any]] | None = None

    def build(self) -> CheckedEnv:
        try:
            env = self._construct()
        except InputError:
            raise
        except Exception as error:
            given = f" with {self.kwargs}" if self.kwargs else ""
            cause = str(error).split(" was raised from the environment creator")[0]
            raise InputError(
                f"'{self.env}' could not be built{given}: {type(error).__name__}: {cause}"
            ) from error
        if not isinstance(env, gym.Env):
            raise InputError(
                f"'{self.env}' gave a {type(env).__name__}, not an environment. "
                "It must be a subclass of gymnasium.Env, or a function that returns one."
            )
        return CheckedEnv(env, self.name)

    def _construct(self) -> object:
        if isinstance(self.maker, EnvSpec):
            return gym.make(self.maker, disable_env_checker=True, **self.kwargs)
        kwargs = dict(self.kwargs)
        limit = kwargs.pop("max_episode_steps", None)
        env = (self.maker or self._from_code())(**kwargs)
        return gym.wrappers.TimeLimit(env, limit) if limit else env

    def _from_code(self) -> Any:
        assert self.code is not None
        file, attribute = self.env.rsplit(":", 1)
        module_name = "distrl_task_" + hashlib.sha256(self.code.encode()).hexdigest()[:16]
        if module_name not in sys.modules:
            module = sys.modules[module_name] = ModuleType(module_name)
            module.__file__ = file
            try:
                exec(compile(self.code, file, "exec"), vars(module))
            except BaseException:
                del sys.modules[module_name]
                raise
        defined = vars(sys.modules[module_name])
        if attribute not in defined:
            raise InputError(f"{file} defines no '{attribute}'.{did_you_mean(attribute, defined)}")
        return defined[attribute]
