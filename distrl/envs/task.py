"""A task as a description from which its environment can be built in any process."""

import inspect
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

import distrl.envs.families  # noqa: F401  (registers the shipped ids)
from distrl.core.endings import Ending
from distrl.core.errors import USER_FAULTS, InputError, cause_of
from distrl.core.places import absolute
from distrl.core.secrets import public, remember
from distrl.core.settings import require_whole
from distrl.envs.actuators import PREFIX, Actuators
from distrl.envs.checked import OLD_GYM, CheckedEnv, Safety
from distrl.envs.fmu.archive import Archive
from distrl.envs.fmu.env import FmuEnv
from distrl.envs.fmu.task import FmuTask
from distrl.envs.noise import SENSOR, SensorNoise
from distrl.envs.parameters import ATTRIBUTE, MODEL, Adjuster
from distrl.envs.signals import relaying_signals
from distrl.envs.usage import Usage, data_digest
from distrl.envs.user_code import Code
from distrl.envs.watchdog import pulse
from distrl.envs.wrappers import with_fixed_statistics, with_time_limit

MAX_TIME_LIMIT = 100_000


@dataclass(frozen=True)
class Task:
    """A task with its constructor arguments and the name to store it under.

    `env` is a library name, a Gymnasium id, a task YAML file, `file.py:Name`, a log, an Env class,
    a function that returns an Env, or a live Env.
    """

    env: str | Path | Callable[..., gym.Env[Any, Any]] | gym.Env[Any, Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    name: str | None = None

    def __repr__(self) -> str:
        return f"Task(env={self.env!r}, kwargs={public(self.kwargs)!r}, name={self.name!r})"


@dataclass(frozen=True)
class Recipe:
    """Everything needed to build an environment, on a machine that shares no disk with this one.

    Attributes:
        env: the Gymnasium id, `file.py:Name`, or the name of an FMU or of a Python object.
        code: the user's files, if `env` names one.
        maker: what builds it otherwise. It travels to workers, but is never stored.
        live: the environment itself, if it exists only once. Such a recipe never travels.
        vary: the ranges that its task file gives, which make it a family when it is added.
        ending: what the user says that a termination means.
        library: the folder of the library that it was named for.
        fmu: the FMU and its task, if `env` names one.
    """

    name: str
    env: str
    kwargs: dict[str, Any] = field(repr=False)
    code: Code | None = None
    maker: EnvSpec | Callable[..., gym.Env[Any, Any]] | None = None
    live: gym.Env[Any, Any] | None = None
    safety: Safety = field(default_factory=Safety)
    vary: dict[str, Any] = field(default_factory=dict)
    ending: Ending | None = None
    library: Path | None = None
    fmu: FmuTask | None = None

    @property
    def constructor(self) -> Any:
        """The class or the function that takes its arguments. Finding it runs the user's code."""
        if self.code:
            return self.code.load(self.env.rpartition(":")[2])
        return self.maker.entry_point if isinstance(self.maker, EnvSpec) else self.maker

    def member(self, values: dict[str, float]) -> "Recipe":
        """The task with those arguments, named so that a fault in it says which they were."""
        shown = ", ".join(f"{name}={value:.4g}" for name, value in values.items())
        return replace(self, name=f"{self.name} with {shown}", kwargs=self.kwargs | values)

    def data_files(self) -> dict[str, str]:
        """A digest of each data file that the task has used so far, by name."""
        usage, folder = (self.code.usage, self.code.folder) if self.code else (Usage(), "")
        # A simulator written in C opens its files unseen, so any file that is named counts too.
        named = [str(Path(folder, text)) for text in self.code.strings()] if self.code else []
        named += [value for value in public(self.kwargs).values() if isinstance(value, str)]
        paths = {str(absolute(path)) for path in named} - usage.written
        found = {path: digest for path in paths if (digest := data_digest(path))} | usage.data
        beside = f"{absolute(folder)}/"
        return {
            path.removeprefix(beside) if path.startswith(beside) else Path(path).name: digest
            for path, digest in sorted(found.items())
        }

    def fmu_has_changed(self, learned_on: str) -> bool:
        """Whether the user's own FMU is no longer the one with that hash."""
        if not (self.fmu and self.fmu.folder):
            return False
        with suppress(InputError):
            return Archive.read(Path(self.fmu.folder, self.env)).hash != learned_on
        return True

    def build(self) -> CheckedEnv:
        if self.live is not None:
            env = with_fixed_statistics(self.live, self.name)
            return CheckedEnv(env, self.name, False, self.safety, self.ending)
        remember(self.kwargs)
        if (limit := self.kwargs.get("max_episode_steps")) is not None:
            require_whole("max_episode_steps", limit, 1, MAX_TIME_LIMIT)
        # Left alone, MuJoCo repeats a warning for every member, and logs it in the working folder.
        if (mujoco := sys.modules.get("mujoco")) and not mujoco.get_mju_user_warning():
            mujoco.set_mju_user_warning(_warn_once)
        beat = pulse()
        beat.beats, beat.task = beat.beats + 1, self.name
        try:
            with relaying_signals():
                env = with_fixed_statistics(self._construct(), self.name)
        except InputError:
            raise
        except USER_FAULTS as error:
            given = f" with {public(self.kwargs)}" if self.kwargs else ""
            cause = cause_of(error).split(" was raised from the environment creator")[0]
            if isinstance(error, OSError) and self.code and not self.code.folder:
                cause += (
                    f". Data files are not stored, and the folder of {self.code.main} was not "
                    "found. Give the command in that folder, or copy the data files to this one."
                )
            raise InputError(f"'{self.env}' could not be built{given}: {cause}") from error
        finally:
            beat.task = None
        return CheckedEnv(env, self.name, True, self.safety, self.ending)

    def _construct(self) -> gym.Env[Any, Any]:
        kwargs = dict(self.kwargs)

        def taken(*prefixes: str) -> dict[str, Any]:
            keys = [key for key in kwargs if key.startswith(prefixes)]
            return {key: kwargs.pop(key) for key in keys if not (self.fmu and self.fmu.owns(key))}

        actuators, noise = taken(PREFIX), taken(SENSOR)
        inner = {} if self.fmu else taken(MODEL, ATTRIBUTE)
        env = self._with_arguments(kwargs)
        if inner:
            Adjuster(env).set(inner)
        env = SensorNoise(env, self.name, noise) if noise else env
        return Actuators(env, actuators) if actuators else env

    def _with_arguments(self, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        if isinstance(self.maker, EnvSpec):
            env = gym.make(self.maker, disable_env_checker=True, **kwargs)
            limit = kwargs.get("max_episode_steps")
            return with_time_limit(env, limit) if limit else env
        limit = kwargs.pop("max_episode_steps", None)
        if self.fmu:
            limit = limit or self.fmu.spec.max_episode_steps
            require_whole("max_episode_steps", limit, 1, MAX_TIME_LIMIT)
            return with_time_limit(FmuEnv(self.fmu, kwargs, self.ending == "goal"), limit)
        maker = self.constructor
        if limit and "max_episode_steps" in inspect.signature(maker).parameters:
            kwargs["max_episode_steps"] = limit
        env = require_env(maker(**kwargs), self.env)
        return with_time_limit(env, limit) if limit else env


@cache
def _warn_once(text: str) -> None:
    logging.getLogger("distrl").warning("MuJoCo: %s", text)


def require_env(candidate: object, name: str) -> gym.Env[Any, Any]:
    if isinstance(candidate, gym.Env):
        return candidate
    if isinstance(candidate, gym.vector.VectorEnv) or hasattr(candidate, "num_envs"):
        mend = "Give one environment, not a vector of them"
    elif hasattr(candidate, "step") and hasattr(candidate, "reset"):
        mend = f"Make it a subclass of gymnasium.Env. If its step gives four values: {OLD_GYM}"
    else:
        mend = "Give a subclass of gymnasium.Env, a function that returns one, an id or a file"
    raise InputError(f"'{name}' gave a {type(candidate).__name__}, not a gymnasium.Env. {mend}.")
