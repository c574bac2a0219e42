"""Episodes in a model. They cost no target step."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.models.dynamics import Dynamics
from distrl.policies.actors import Actor
from distrl.policies.exploration import uniform

PRACTICE_HORIZON = 200


class Played(NamedTuple):
    """The outcome of each lane's rollout.

    `rewards` are zero after the lane's end. `lost` says whether it left the region that the model
    knows. `prizes` is its last reward if the task terminated, or else NaN. `moves` is the mean
    share of its range by which a continuous control moved in a step.
    """

    rewards: Array
    lost: Array
    prizes: Array
    moves: Array

    def failed(self, experience: Experience) -> Array:
        """Which rollouts ended as the real failures did, or by the rule if none has ended."""
        steps, rule = experience.steps, experience.rule
        if steps.terminated.any():
            # Real failures were priced, whether the rule or the task itself named them.
            goals = steps.rewards[steps.terminated & (steps.rewards > rule.failure_reward)]
            if rule.step_cost and goals.size:
                return self.prizes < (rule.failure_reward + goals.min()) / 2
            if rule.step_cost:
                return ~np.isnan(self.prizes)
        return self.prizes < rule.least_goal_reward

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
    """Play `choose(states, lanes)` from each start."""
    prizes, (low, high) = np.full(len(starts), np.nan), model.action_set.bounds
    moved, ages, last = np.zeros((len(starts), len(low))), np.full(len(starts), horizon), None
    rewards, strayed = np.zeros((len(starts), horizon)), np.zeros(len(starts), bool)
    lanes, states = np.arange(len(starts)), starts
    for age in range(horizon):
        actions = choose(model.sensed(states, rng), lanes)
        if last is not None:
            moved[lanes] += np.abs(actions - last)
        last = actions
        states, rewards[lanes, age], ended, lost = model.step(states, actions, horizon - age, rng)
        if ended.any():
            strayed[lanes[lost]] = True
            prizes[lanes[ended & ~lost]] = rewards[lanes[ended & ~lost], age]
            ages[lanes[ended]] = age + 1
            lanes, states, last = lanes[~ended], states[~ended], actions[~ended]
            if not lanes.size:
                break
    shares = (moved / np.where(high > low, high - low, 1)).mean(1) / ages
    return Played(rewards, strayed, prizes, shares * model.action_set.continuous)


def play_each(
    model: Dynamics,
    policies: Sequence[Actor],
    starts: Array,
    horizon: int,
    rng: np.random.Generator,
) -> Played:
    """`play` for every policy from every start, with leading axes (policies, starts)."""
    inside = [policy.behind(model.frame.inverse) for policy in policies]
    edges = len(starts) * np.arange(len(policies) + 1)

    def choose(states: Array, lanes: Array) -> Array:
        spans = pairwise(np.searchsorted(lanes, edges))
        parts = [p.act(states[a:b]) for p, (a, b) in zip(inside, spans, strict=True) if b > a]
        return np.concatenate(parts)

    played = play(model, choose, np.tile(starts, (len(policies), 1)), horizon, rng)
    return Played(*(part.reshape(len(policies), len(starts), *part.shape[1:]) for part in played))


def most_promising(model: Dynamics, policies: Sequence[Actor], rng: np.random.Generator) -> Actor:
    """The policy that does best over short episodes in the model. The first wins a tie."""
    starts, horizon = practice_starts(model, 48, rng), min(model.horizon, PRACTICE_HORIZON)
    return policies[int(play_each(model, policies, starts, horizon, rng)[0].sum((1, 2)).argmax())]


def shortfalls(model: Dynamics, policies: Sequence[Actor], rng: np.random.Generator) -> Array:
    """How far each policy is behind the best of them: 0 if level, 1 if no better than random."""
    starts, horizon = (
        np.resize(model.starts, (16, model.frame.size)),
        min(model.horizon, PRACTICE_HORIZON),
    )
    returns = play_each(model, policies, starts, horizon, rng)[0].sum(2).mean(1)
    random = uniform(model.action_set, rng)
    random_return = (
        play(model, lambda states, _: random(states), starts, horizon, rng)[0].sum(1).mean()
    )
    if returns.max() <= random_return:
        return np.ones(len(policies))
    return np.minimum((returns.max() - returns) / (returns.max() - random_return), 1)


def practice_starts(model: Dynamics, count: int, rng: np.random.Generator) -> Array:
    """Half real starts, and half states that were visited: few starts are easy to overfit."""
    pools = (model.starts, count - count // 2), (model.visited, count // 2)
    return np.vstack([pool[rng.integers(len(pool), size=size)] for pool, size in pools])


class ModelLanes:
    """A model as `Lanes`, for learners to sample."""

    def __init__(
        self, model: Dynamics, count: int, lookahead: int, rng: np.random.Generator
    ) -> None:
        self._model, self._lookahead, self._rng = model, lookahead, rng
        self.count, self.action_set = count, model.action_set
        self._states = np.zeros((count, model.frame.size))

    def reset(self, lanes: Array) -> Array:
        starts = practice_starts(self._model, 2 * len(lanes), self._rng)
        self._states[lanes] = self._rng.permutation(starts)[: len(lanes)]
        return self._observed(lanes)

    def step(self, lanes: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        self._states[lanes], rewards, ended, _ = self._model.step(
            self._states[lanes], actions, self._lookahead, self._rng
        )
        return self._observed(lanes), rewards, ended, np.zeros(len(lanes), bool)

    def _observed(self, lanes: Array) -> Array:
        return self._model.frame.inverse(self._model.sensed(self._states[lanes], self._rng))
