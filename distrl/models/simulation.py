"""Episodes in a model. They cost no target step."""

from collections.abc import Callable

import numpy as np

from distrl.core.arrays import Array
from distrl.models.world import WorldModel
from distrl.policies.network import QNetwork

PRACTICE_HORIZON = 200


def play(
    model: WorldModel,
    choose: Callable[[Array, Array], Array],
    starts: Array,
    horizon: int,
    rng: np.random.Generator,
) -> Array:
    """(lanes, horizon): the rewards of `choose(states, lanes)`, and zeros once a lane has ended."""
    rewards = np.zeros((len(starts), horizon))
    lanes, states = np.arange(len(starts)), starts
    for age in range(horizon):
        shocks = rng.standard_normal(states.shape, np.float32)
        states, earned, ended = model.step(states, choose(states, lanes), horizon - age, shocks)
        rewards[lanes, age] = earned
        if ended.any():
            lanes, states = lanes[~ended], states[~ended]
            if not lanes.size:
                break
    return rewards


def predict_rewards(
    model: WorldModel, policy: QNetwork, repeats: int, rng: np.random.Generator
) -> Array:
    """(real episodes, horizon): the policy's mean reward at each step, from each real start."""
    inside = policy.behind(model.frame.inverse)
    starts = np.repeat(model.starts, repeats, axis=0)
    rewards = play(model, lambda states, _: inside.choose(states), starts, model.horizon, rng)
    return rewards.reshape(len(model.starts), repeats, -1).mean(1)


def expected_return(model: WorldModel, policy: QNetwork, rng: np.random.Generator) -> float:
    """Over short practice episodes: for choosing among policies, not for reporting."""
    inside, starts = policy.behind(model.frame.inverse), practice_starts(model, 64, rng)
    horizon = min(model.horizon, PRACTICE_HORIZON)
    rewards = play(model, lambda states, _: inside.choose(states), starts, horizon, rng)
    return float(rewards.sum(1).mean())


def practice_starts(model: WorldModel, count: int, rng: np.random.Generator) -> Array:
    """Half real starts, and half states that were visited: few starts are easy to overfit."""
    pools = (model.starts, count - count // 2), (model.visited, count // 2)
    return np.vstack([pool[rng.integers(len(pool), size=size)] for pool, size in pools])


class ModelLanes:
    """A model as `Lanes`, for learners to sample."""

    def __init__(
        self, model: WorldModel, count: int, lookahead: int, rng: np.random.Generator
    ) -> None:
        self._model, self._lookahead, self._rng = model, lookahead, rng
        self.count, self.action_set = count, model.action_set
        self._states = np.zeros((count, model.frame.size))

    def reset(self, lanes: Array) -> Array:
        starts = practice_starts(self._model, 2 * len(lanes), self._rng)
        self._states[lanes] = self._rng.permutation(starts)[: len(lanes)]
        return self._model.frame.inverse(self._states[lanes])

    def step(self, lanes: Array, choices: Array) -> tuple[Array, Array, Array, Array]:
        states = self._states[lanes]
        shocks = self._rng.standard_normal(states.shape, np.float32)
        states, rewards, ended = self._model.step(states, choices, self._lookahead, shocks)
        self._states[lanes] = states
        return self._model.frame.inverse(states), rewards, ended, np.zeros(len(lanes), bool)
