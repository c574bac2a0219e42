"""Sample thousands of members whose parameters can be changed within an episode.

A member that takes over from another is seen in good states without having to reach them.
"""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.envs.actuators import PREFIX, Actuators
from distrl.envs.members import Members
from distrl.envs.parameters import Adjuster
from distrl.envs.task import Recipe
from distrl.envs.watchdog import watched
from distrl.policies.actors import Actor
from distrl.policies.exploration import Explorer
from distrl.sources.discovery import Found

PARALLEL_ENVS, _RANDOM_ENVS = 16, 3
STEPS_PER_MEMBER = 50
# Episodes are cut here: those of the policy, and those of random actions, which soon topple a body.
_LONGEST, _LONGEST_RANDOM = 400, 100
# The noise on the policy's outputs. A family needs poor policies too.
_NOISES = (0.05, 0.15, 0.3, 0.6)
# This share of the episodes open with a mild member, for up to so many steps, to get up to speed.
_MILD_SHARE, _MILD_STRENGTH, _MILD_STEPS = 0.6, 0.25, 200


def switching_survey(
    recipe: Recipe,
    found: Found,
    policy: Actor,
    steps_per_env: int,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Transitions, Array, int]:
    """A worker's job. Returns ordered steps, each one's member's code, and the steps spent."""

    def work() -> tuple[Transitions, Array, int]:
        with Members([recipe.member(found.ranges.values(found.nominal))]) as copies:
            return *_Survey(copies, found, rng).take(policy, steps_per_env), copies.steps

    return watched(work, settings.step_timeout)


class _Survey:
    def __init__(self, copies: Members, found: Found, rng: np.random.Generator) -> None:
        self._world, self._found, self._rng = copies.parallel(PARALLEL_ENVS, rng), found, rng
        self._envs = [each.env for each in copies.envs]
        self._adjusters = [Adjuster(env) for env in self._envs]
        self._random = np.arange(PARALLEL_ENVS) < _RANDOM_ENVS
        self._codes = np.zeros((PARALLEL_ENVS, len(found.ranges)))
        self._noise, self._left, self._ages = np.zeros((3, PARALLEL_ENVS))

    def take(self, policy: Actor, steps: int) -> tuple[Transitions, Array]:
        world, env_ids, rows = self._world, np.arange(PARALLEL_ENVS), []
        explorer, observations = Explorer(world.action_set, self._rng), self._restart(env_ids)
        longest = np.where(self._random, _LONGEST_RANDOM, _LONGEST)
        for left in reversed(range(steps)):
            for env_id in np.flatnonzero(self._left <= 0).tolist():
                self._become(env_id, 1.0, STEPS_PER_MEMBER, self._rng.choice(_NOISES))
            outputs = policy.network(observations)
            outputs += self._noise[:, None] * self._rng.standard_normal(outputs.shape)
            actions = np.where(
                self._random[:, None], explorer(observations), policy.decode(outputs)
            )
            following, rewards, terminated, truncated = world.step(env_ids, actions)
            self._left, self._ages = self._left - 1, self._ages + 1
            cut = (truncated | (self._ages >= longest) | (not left)) & ~terminated
            codes = self._codes.astype(np.float32)
            rows.append((observations, actions, rewards, following, terminated, cut, codes))
            observations = following.copy()
            if (ended := np.flatnonzero(terminated | cut)).size:
                observations[ended] = self._restart(ended)
        by_env = (np.array(column).swapaxes(0, 1) for column in zip(*rows, strict=True))
        *columns, codes = (column.reshape(-1, *column.shape[2:]) for column in by_env)
        return Transitions(*columns), codes

    def _restart(self, env_ids: Array) -> Array:
        self._ages[env_ids] = self._left[env_ids] = 0
        for env_id in env_ids[
            ~self._random[env_ids] & (self._rng.random(len(env_ids)) < _MILD_SHARE)
        ]:
            self._become(env_id, _MILD_STRENGTH, int(self._rng.integers(_MILD_STEPS)), _NOISES[0])
        return self._world.reset(env_ids)

    def _become(self, env_id: int, strength: float, steps: int, noise: float) -> None:
        (self._codes[env_id],) = self._found.codes(1, self._rng, strength)
        self._left[env_id], self._noise[env_id] = steps, noise
        values = self._found.ranges.values(self._codes[env_id])
        actuators = {name: values.pop(name) for name in list(values) if name.startswith(PREFIX)}
        self._adjusters[env_id].set(values)
        if isinstance(env := self._envs[env_id], Actuators):
            env.adjust(actuators)
