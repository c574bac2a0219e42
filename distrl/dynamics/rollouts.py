"""Episodes in a model. They cost no target step."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.affine import InvertibleAffine
from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.policies.actors import Actor
from distrl.policies.exploration import uniform

TRAINING_HORIZON = 200


class Dynamics(Protocol):
    """The machine's simulator, or a wrapper of it. `scaling` makes states of observations."""

    @property
    def scaling(self) -> InvertibleAffine: ...

    @property
    def action_set(self) -> ActionSet: ...

    @property
    def horizon(self) -> int:
        """The longest that an episode lasts."""

    @property
    def starts(self) -> Array:
        """The first state of each real episode."""

    @property
    def visited(self) -> Array:
        """States that are worth training from."""

    def sensed(self, states: Array, rng: np.random.Generator) -> Array:
        """The states as a policy would see them."""

    def step(
        self, states: Array, actions: Array, steps_left: int, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, Array]:
        """Next states, rewards, which rollouts ended, and which of those for uncertainty.

        A rollout is truncated where the model is too uncertain. Its reward then stands for all
        of its `steps_left`.
        """


class Played(NamedTuple):
    """The outcome of each rollout.

    `rewards` are zero after its end. `uncertain` says whether it left the region that the model
    knows. `terminal_rewards` is its last reward if the task terminated, or else NaN. `moves` is the
    mean share of its range by which a continuous control moved in a step.
    """

    rewards: Array
    uncertain: Array
    terminal_rewards: Array
    moves: Array

    def failed(self, experience: Experience) -> Array:
        """Which rollouts ended as the real failures did, or by the rule if none has ended."""
        steps, rule = experience.steps, experience.rule
        if steps.terminated.any():
            # Real failures were priced, whether the rule or the task itself named them.
            goals = steps.rewards[steps.terminated & (steps.rewards > rule.failure_reward)]
            if rule.step_cost and goals.size:
                return self.terminal_rewards < (rule.failure_reward + goals.min()) / 2
            if rule.step_cost:
                return ~np.isnan(self.terminal_rewards)
        return self.terminal_rewards < rule.least_goal_reward

    def charged(self, experience: Experience) -> Array:
        """The rewards, with each failure charged for the steps that it had left."""
        over = np.cumsum(self.rewards[..., ::-1] != 0, axis=-1)[..., ::-1] == 0
        return self.rewards - experience.rule.step_cost * (
            over & self.failed(experience)[..., None]
        )


def play(
    model: Dynamics,
    choose: Callable[[Array, Array], Array],
    starts: Array,
    horizon: int,
    rng: np.random.Generator,
) -> Played:
    """Play `choose(states, rollout_ids)` from each start."""
    terminal_rewards, (low, high) = np.full(len(starts), np.nan), model.action_set.bounds
    moved, ages, last = np.zeros((len(starts), len(low))), np.full(len(starts), horizon), None
    rewards, strayed = np.zeros((len(starts), horizon)), np.zeros(len(starts), bool)
    rollout_ids, states = np.arange(len(starts)), starts
    for age in range(horizon):
        actions = choose(model.sensed(states, rng), rollout_ids)
        if last is not None:
            moved[rollout_ids] += np.abs(actions - last)
        last = actions
        states, rewards[rollout_ids, age], ended, uncertain = model.step(
            states, actions, horizon - age, rng
        )
        if ended.any():
            strayed[rollout_ids[uncertain]] = True
            terminal_rewards[rollout_ids[ended & ~uncertain]] = rewards[
                rollout_ids[ended & ~uncertain], age
            ]
            ages[rollout_ids[ended]] = age + 1
            rollout_ids, states, last = rollout_ids[~ended], states[~ended], actions[~ended]
            if not rollout_ids.size:
                break
    shares = (moved / np.where(high > low, high - low, 1)).mean(1) / ages
    return Played(rewards, strayed, terminal_rewards, shares * model.action_set.continuous)


def play_each(
    model: Dynamics,
    policies: Sequence[Actor | None],
    starts: Array,
    horizon: int,
    rng: np.random.Generator,
) -> Played:
    """`play` for every policy from every start, with leading axes (policies, starts).

    None stands for random actions.
    """
    random = uniform(model.action_set, rng)
    inside = [policy.behind(model.scaling.inverse).act if policy else random for policy in policies]
    edges = len(starts) * np.arange(len(policies) + 1)

    def choose(states: Array, rollout_ids: Array) -> Array:
        spans = pairwise(np.searchsorted(rollout_ids, edges))
        parts = [act(states[a:b]) for act, (a, b) in zip(inside, spans, strict=True) if b > a]
        return np.concatenate(parts)

    played = play(model, choose, np.tile(starts, (len(policies), 1)), horizon, rng)
    return Played(*(part.reshape(len(policies), len(starts), *part.shape[1:]) for part in played))


def short_returns(
    model: Dynamics, policies: Sequence[Actor | None], starts: Array, rng: np.random.Generator
) -> Array:
    """Each policy's mean return over episodes that are cut for training."""
    played = play_each(model, policies, starts, min(model.horizon, TRAINING_HORIZON), rng)
    return played.rewards.sum(2).mean(1)


def most_promising(model: Dynamics, policies: Sequence[Actor], rng: np.random.Generator) -> Actor:
    """The first wins a tie."""
    returns = short_returns(model, policies, training_starts(model, 48, rng), rng)
    return policies[int(returns.argmax())]


def training_starts(model: Dynamics, count: int, rng: np.random.Generator) -> Array:
    """Half real starts, and half states that were visited: few starts are easy to overfit."""
    pools = (model.starts, count - count // 2), (model.visited, count // 2)
    return np.vstack([pool[rng.integers(len(pool), size=size)] for pool, size in pools])


class ModelEnvs:
    """A model as `ParallelEnvs`, for learners to sample."""

    def __init__(
        self, model: Dynamics, count: int, lookahead: int, rng: np.random.Generator
    ) -> None:
        self._model, self._lookahead, self._rng = model, lookahead, rng
        self.count, self.action_set = count, model.action_set
        self._states = np.zeros((count, model.scaling.size))

    def reset(self, rollout_ids: Array) -> Array:
        starts = training_starts(self._model, 2 * len(rollout_ids), self._rng)
        self._states[rollout_ids] = self._rng.permutation(starts)[: len(rollout_ids)]
        return self._observed(rollout_ids)

    def step(self, rollout_ids: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        self._states[rollout_ids], rewards, ended, _ = self._model.step(
            self._states[rollout_ids], actions, self._lookahead, self._rng
        )
        return self._observed(rollout_ids), rewards, ended, np.zeros(len(rollout_ids), bool)

    def _observed(self, rollout_ids: Array) -> Array:
        return self._model.scaling.inverse(self._model.sensed(self._states[rollout_ids], self._rng))
