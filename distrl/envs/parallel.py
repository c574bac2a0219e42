"""Copies of a task to sample side by side."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import Any

import gymnasium as gym
import numpy as np

from distrl.core.arrays import LARGEST_VALUE, Array
from distrl.core.clocks import Clocks
from distrl.core.endings import EndingRule
from distrl.core.errors import USER_FAULTS, InputError
from distrl.core.seeds import draw_seed
from distrl.envs.checked import CheckedEnv, success_in
from distrl.envs.families.base import Family
from distrl.envs.privileged import bare
from distrl.envs.watchdog import pulse

_AGE = attrgetter("age")


class GymEnvs:
    """Copies of any environment. A step's results are checked as one batch."""

    def __init__(self, envs: list[CheckedEnv], rng: np.random.Generator) -> None:
        self._envs, self._pulse = envs, pulse()
        self._spaces = spaces = envs[0].spaces
        self.count, self.action_set = len(envs), spaces.action_set
        self._plain = isinstance(spaces.observation_space, gym.spaces.Box)
        self._seeds: list[int | None] = [draw_seed(rng) for _ in envs]
        self._results: list[Any] = []

    def reset(self, env_ids: Array) -> Array:
        observations = []
        for env_id in env_ids.tolist():
            # Seeding costs more than a step, and once for each copy is enough.
            seed, self._seeds[env_id] = self._seeds[env_id], None
            observations.append(self._envs[env_id].reset(seed))
        return np.array(observations)

    def step(self, env_ids: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        envs = (
            self._envs if len(env_ids) == self.count else [self._envs[i] for i in env_ids.tolist()]
        )
        members, results = self._spaces.actions(actions), []
        self._pulse.beats += 1
        self._pulse.task = envs[0].name
        try:
            for env, action in zip(envs, members, strict=True):
                env.age += 1
                results.append(env.env.step(action))
        except USER_FAULTS as error:
            raise env.failure(error) from error
        finally:
            self._pulse.task = None
        self._results = results
        if self._plain and (batch := self._batch(envs, results)):
            return batch
        rows = [env.checked(result) for env, result in zip(envs, results, strict=True)]
        observations, rewards, terminated, truncated = map(np.array, zip(*rows, strict=True))
        return observations, rewards, terminated, truncated

    def successes(self) -> Array:
        """The last step's `info["is_success"]` in each environment that took it, or else NaN."""
        return np.array([success_in(result[4]) for result in self._results], float)

    def _batch(
        self, envs: list[CheckedEnv], results: list[Any]
    ) -> tuple[Array, Array, Array, Array] | None:
        """None if anything is amiss, so that the checks of each environment can say what."""
        try:
            seen, paid, ended, cut, _ = zip(*results, strict=True)
            observations = np.array(seen, float).reshape(len(envs), self._spaces.sensors)
            rewards, terminated = np.array(paid, float), np.array(ended, bool)
            limit = envs[0].time_limit
            truncated = np.zeros(len(envs), bool)
            if any(cut) or max(map(_AGE, envs)) >= limit:
                late = [c or env.age >= limit for env, c in zip(envs, cut, strict=True)]
                truncated = np.array(late, bool) & ~terminated
            size = np.vdot(observations, observations) + np.vdot(rewards, rewards)
        except (ValueError, TypeError):
            return None
        flat = rewards.ndim == terminated.ndim == 1
        if not (flat and size <= LARGEST_VALUE**2):
            return None
        return observations, rewards, terminated, truncated


class FamilyEnvs:
    """A shipped family, with all environments in one NumPy call."""

    def __init__(self, env: CheckedEnv, count: int, rng: np.random.Generator) -> None:
        assert isinstance(env.env.unwrapped, Family)
        self._family, self._time_limit, self._rng = env.env.unwrapped, env.time_limit, rng
        self.count, self.action_set = count, env.spaces.action_set
        self._states = self._family.initial_states(count, rng)
        self._ages = np.zeros(count, int)

    def reset(self, env_ids: Array) -> Array:
        self._states[env_ids] = self._family.initial_states(len(env_ids), self._rng)
        self._ages[env_ids] = 0
        return self._family.observe(self._states[env_ids])

    def step(self, env_ids: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        forces = self._family.forces[actions[:, 0].astype(int)]
        states, rewards, terminated = self._family.advance(self._states[env_ids], forces)
        if not np.isfinite(states).all():
            raise InputError("The simulation diverged. Use a smaller time_step.")
        self._states[env_ids] = states
        self._ages[env_ids] += 1
        truncated = (self._ages[env_ids] >= self._time_limit) & ~terminated
        return self._family.observe(states), rewards, terminated, truncated

    def successes(self) -> float:
        return np.nan


class LearningEnvs:
    """Environments as learners see them: clocks read zero, and failures are priced.

    `own_rewards` are the task's at the last step, and `failed` says which failed in it.
    """

    def __init__(self, inner: GymEnvs | FamilyEnvs, copies: "Copies") -> None:
        self._inner, self._copies = inner, copies
        self.count, self.action_set = inner.count, inner.action_set
        self.own_rewards: Array = np.zeros(0)
        self.failed: Array = np.zeros(0, bool)

    def reset(self, env_ids: Array) -> Array:
        return self._seen(self._inner.reset(env_ids))

    def step(self, env_ids: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        self._copies.steps += len(env_ids)
        observations, rewards, terminated, truncated = self._inner.step(env_ids, actions)
        self.own_rewards, self.failed = rewards, terminated
        if terminated.any():
            rule, successes = self._copies.rule, self._inner.successes()
            self.failed = terminated & rule.fails(rewards, successes)
            rewards = rule.priced(rewards, terminated, successes)
        return self._seen(observations), rewards, terminated, truncated

    def successes(self) -> Array | float:
        return self._inner.successes()

    def _seen(self, observations: Array) -> Array:
        clocks = self._copies.clocks
        return clocks.zeroed(observations) if clocks else observations


def _steps_in_batches(env: gym.Env[Any, Any]) -> bool:
    """Whether no wrapper or override stands between the family's equations and its steps."""
    env = bare(env)
    return type(env).step is Family.step and type(env).reset is Family.reset


class Copies(ExitStack):
    """Environments of one task, built as they are needed and then used again.

    They read zero for any `clocks`, and price failures by the `rule`. `steps` counts all
    that they take.
    """

    def __init__(self, make: Callable[[], CheckedEnv]) -> None:
        super().__init__()
        self._make, self.first = make, self.enter_context(make())
        self.envs = [self.first]
        self.in_batches = _steps_in_batches(self.first.env)
        self.clocks, self.rule, self.steps = Clocks(), EndingRule(), 0

    def parallel(self, count: int, rng: np.random.Generator) -> "LearningEnvs":
        """Newly seeded environments. They replace any that were handed out before."""
        if self.in_batches:
            return LearningEnvs(FamilyEnvs(self.first, count, rng), self)
        self.envs += [self.enter_context(self._make()) for _ in range(count - len(self.envs))]
        if len({id(env.env.unwrapped) for env in self.envs}) < count:
            raise InputError(
                f"The factory of '{self.first.name}' returns the same environment each time. Make "
                "it build a new one, or pass the environment itself if it exists only once."
            )
        return LearningEnvs(GymEnvs(self.envs[:count], rng), self)


@contextmanager
def open_envs(
    make: Callable[[], CheckedEnv], count: int, rng: np.random.Generator
) -> Iterator[LearningEnvs]:
    with Copies(make) as copies:
        yield copies.parallel(count, rng)
