"""One environment behind flat vectors, with everything that it returns checked."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import gymnasium as gym
import numpy as np

from distrl.core.arrays import LARGEST_VALUE, Array
from distrl.core.codec import through_filter
from distrl.core.endings import Ending
from distrl.core.errors import USER_FAULTS, InputError, cause_of
from distrl.core.settings import require_whole
from distrl.envs.baseline import Baseline
from distrl.envs.spaces import Spaces
from distrl.envs.watchdog import pulse

# Episodes of a task that declares no time limit are cut here.
DEFAULT_TIME_LIMIT = 1000
_IN_RANGE = f"finite, and at most {LARGEST_VALUE:g} in size"
OLD_GYM = (
    "It follows the old Gym interface. Port it to Gymnasium, or wrap it as examples/old_gym.py "
    "does (shimmy's GymV21CompatibilityV0 needs NumPy 1, which distrl cannot use)"
)


@dataclass(frozen=True)
class Safety:
    """The user's say over a target's actions. The functions take and give the task's own values.

    Attributes:
        explore: observation to action; it acts wherever distrl would have acted at random.
        action_filter: (observation, action), or the action alone, to the action to apply.
        rest: takes nothing, and leaves the plant safe while distrl is not acting on it.
        baseline: explores, is a candidate itself, and stays unless it is clearly beaten.
        max_failures: the trials end at so many.
        max_action_change: how far a control may move in one step, as a share of its range.
    """

    explore: Callable[[Any], Any] | None = None
    action_filter: Callable[..., Any] | None = None
    rest: Callable[[], Any] | None = None
    baseline: Baseline | None = None
    max_failures: int | None = None
    max_action_change: float | None = None

    def __post_init__(self) -> None:
        for name in ("explore", "action_filter", "rest"):
            if not ((given := getattr(self, name)) is None or callable(given)):
                raise InputError(f"{name} must be a function, not {given!r}.")
        if self.max_failures is not None:
            require_whole("--max-failures", self.max_failures, 0, 10**6)
        share = self.max_action_change
        if not (share is None or (isinstance(share, Real) and 0 < float(share) <= 1)):
            raise InputError(
                "--max-action-change is a share of each control's range, above 0 and at most 1, "
                f"not {share!r}."
            )

    @property
    def recorded(self) -> dict[str, Any]:
        """What a request stores: the limits, and whether each function was given."""
        functions = ("explore", "action_filter", "rest", "baseline")
        count, share = self.max_failures, self.max_action_change
        return {name: getattr(self, name) is not None for name in functions} | {
            "max_failures": None if count is None else int(count),
            "max_action_change": None if share is None else float(share),
        }

    @property
    def protective(self) -> bool:
        """Whether the user has shown that a failure of the plant matters."""
        return self.baseline is not None or self.max_failures is not None

    def __bool__(self) -> bool:
        return any(given is not None for given in vars(self).values())


def time_limit(env: gym.Env[Any, Any]) -> int:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return int(env._max_episode_steps)
        env = env.env
    return (env.spec and env.spec.max_episode_steps) or DEFAULT_TIME_LIMIT


class CheckedEnv:
    """An environment that is not `owned` is left open."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        name: str,
        owned: bool = True,
        safety: Safety | None = None,
        ending: Ending | None = None,
    ) -> None:
        self.env, self.name, self.safety, self.ending = env, name, safety or Safety(), ending
        for space in ("observation_space", "action_space"):
            if getattr(env, space, None) is None:
                raise InputError(f"The environment of '{name}' has no {space}. Set it in __init__.")
        self.spaces = Spaces(env.observation_space, env.action_space)
        self.time_limit, self.age = time_limit(env), 0
        self._owned, self._pulse = owned, pulse()
        self.observed: Any = None
        self.driven = False
        # The last step's `info["is_success"]`, if it gave one.
        self.success: bool | None = None
        # Held for each episode. Copies that may drive one simulator are given the same one.
        self.turns: AbstractContextManager[None] = nullcontext()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            if self._owned:
                self.call(self.env.close)
        except InputError as error:
            # The work is done, and must not be lost to this.
            logging.getLogger("distrl").warning(
                "Closing '%s' failed: %r", self.name, error.__cause__
            )

    def reset(self, seed: int | None) -> Array:
        self.age = 0
        result = self.call(self.env.reset, seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise self.refusal(f"reset must return (observation, info). {OLD_GYM}")
        return self._observation(result[0])

    def step(self, action: Array) -> tuple[Array, float, bool, bool]:
        self.age, self.driven = self.age + 1, True
        return self.checked(self.call(self.env.step, self.spaces.action(action)))

    def rest(self) -> None:
        """A plant may hold its last command. Release it by the user's `rest`, or else a reset."""
        if not self.driven:
            return
        self.driven = False
        if self.safety.rest is None:
            self.reset(None)
            return
        try:
            self.safety.rest()
        except USER_FAULTS as error:
            raise InputError(
                f"rest failed, so '{self.name}' may still hold its last command: {cause_of(error)}."
            ) from error

    def checked(self, result: Any) -> tuple[Array, float, bool, bool]:
        """What the environment's `step` returned, as flat values."""
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise self.refusal(
                f"step must return (observation, reward, terminated, truncated, info). {OLD_GYM}"
            )
        reward, terminated, truncated = self.call(scalars, *result[1:4])
        if not abs(reward) <= LARGEST_VALUE:
            raise self.refusal(f"the reward is {reward}; rewards must be {_IN_RANGE}")
        self.success = self.call(success_in, result[4])
        truncated = not terminated and (truncated or self.age >= self.time_limit)
        return self._observation(result[0]), reward, terminated, truncated

    def explored(self) -> Array:
        """What the user's own controller would do now."""
        assert self.safety.explore
        return self._users_action("explore", self.safety.explore, self.observed)

    def filtered(self, action: Array) -> Array:
        """The action that may really be applied."""
        if (function := self.safety.action_filter) is None:
            return action
        arguments = function, self.observed, self.spaces.action(action)
        return self._users_action("action_filter", through_filter, *arguments)

    def _users_action(self, role: str, function: Callable[..., Any], *arguments: Any) -> Array:
        try:
            return self.spaces.action_vector(function(*arguments))
        except USER_FAULTS as error:
            raise InputError(
                f"{role} failed before step {self.age + 1} of an episode of '{self.name}', so no "
                f"action was sent: {cause_of(error)}."
            ) from error

    def _observation(self, observation: Any) -> Array:
        try:
            vector = self.spaces.flatten(observation)
        except (ValueError, TypeError, LookupError) as error:
            raise self.refusal(
                f"the observation does not have the shape of observation_space: {error}"
            ) from error
        if not (valid := np.abs(vector) <= LARGEST_VALUE).all():
            sensor = np.flatnonzero(~valid)[0]
            raise self.refusal(f"sensor {sensor} is {vector[sensor]}; sensors must be {_IN_RANGE}")
        self.observed = observation
        return vector

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Run the user's code, under the watchdog's eye."""
        self._pulse.beats += 1
        self._pulse.task = self.name
        try:
            return function(*args, **kwargs)
        except USER_FAULTS as error:
            raise self.failure(error) from error
        finally:
            self._pulse.task = None

    def failure(self, error: BaseException) -> InputError:
        cause = cause_of(error)
        old = "keyword argument 'seed'" in cause or "(expected 5, got 4)" in cause
        return self.refusal(f"{cause}. {OLD_GYM}" if old else cause)

    def refusal(self, cause: str) -> InputError:
        when = f"step {self.age} of an episode" if self.age else "reset"
        return InputError(f"The environment of '{self.name}' failed at {when}: {cause}.")


def success_in(info: Any) -> bool | None:
    told = info.get("is_success") if isinstance(info, Mapping) else None
    return None if told is None else bool(told)


def scalars(reward: Any, terminated: Any, truncated: Any) -> tuple[float, bool, bool]:
    return float(np.asarray(reward).item()), bool(terminated), bool(truncated)
