"""Ways to stray from a policy that move a system further than dithering does."""

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.sampling import Behaviour
from distrl.policies.actors import Actor

_HOLD_EXPONENT = 1.8
_LONGEST_HOLD = 40
# The square wave's height as a share of the range, and its chance of switching at a step.
_DITHER, _SWITCHING = 0.04, 0.35


class Explorer:
    """Follows `guide`, but at `rate` a step starts a random action of heavy-tailed duration.

    Without a guide every action is random. It holds one for each environment, so it must see the
    same ones at each call. After Dabney, Ostrovski and Barreto (2021), "εz-greedy".
    """

    def __init__(
        self,
        action_set: ActionSet,
        rng: np.random.Generator,
        guide: Behaviour | None = None,
        rate: float | Array = 1.0,
    ) -> None:
        self._action_set, self._rng, self._guide, self._rate = action_set, rng, guide, rate
        self._held: Array = np.zeros(0)
        self._left: Array = np.zeros(0, int)

    def __call__(self, observations: Array) -> Array:
        env_count = len(observations)
        if not self._left.size:
            self._held = np.zeros((env_count, len(self._action_set.controls)))
            self._left = np.zeros(env_count, int)
        starting = (self._left <= 0) & (self._rng.random(env_count) < self._rate)
        if count := int(np.count_nonzero(starting)):
            self._left[starting] = np.minimum(self._rng.zipf(_HOLD_EXPONENT, count), _LONGEST_HOLD)
            self._held[starting] = self._action_set.random(count, self._rng)
        holding = self._left > 0
        self._left -= 1
        if self._guide is None:
            return self._held.copy()
        return np.where(holding[:, None], self._held, self._guide(observations))


class Dither:
    """`guide` with a small square wave of random timing on each control, for one episode.

    The wave is bounded, and lasts long enough to show in a slow plant. Where a control is discrete,
    a random action is taken now and then instead.
    """

    def __init__(self, guide: Behaviour, action_set: ActionSet, rng: np.random.Generator) -> None:
        self._guide, self._action_set, self._rng = guide, action_set, rng
        self._signs = rng.choice([-1.0, 1.0], len(action_set.controls))

    def __call__(self, stacked: Array) -> Array:
        action, action_set, rng = self._guide(stacked), self._action_set, self._rng
        if not action_set.continuous:
            return action_set.random(1, rng)[0] if rng.random() < 2 * _DITHER else action
        self._signs[rng.random(len(action)) < _SWITCHING] *= -1
        low, high = action_set.bounds
        return (action + _DITHER * (high - low) * self._signs).clip(
            np.minimum(low, action), np.maximum(high, action)
        )


def leaning(
    policy: Actor, observations: Array, env_count: int, rng: np.random.Generator
) -> Behaviour:
    """`policy` with a fixed random output bias in each environment, which is 0 in the first.

    This finds rewards that need different behaviour for a whole episode, such as landing instead of
    hovering.
    """
    strengths = policy.output_spread(observations) * np.linspace(0, 1, env_count)
    tastes = rng.normal(size=(env_count, len(policy.network.biases[-1]))) * strengths[:, None]
    return lambda observations: policy.decode(policy.network(observations) + tastes)


def dithered(policy: Actor, spread: float, rng: np.random.Generator) -> Behaviour:
    """`policy` with fresh noise on its outputs at every step."""

    def act(observations: Array) -> Array:
        outputs = policy.network(observations)
        return policy.decode(outputs + spread * rng.standard_normal(outputs.shape))

    return act


def uniform(action_set: ActionSet, rng: np.random.Generator) -> Behaviour:
    """The random policy that returns are compared with."""
    return lambda observations: action_set.random(len(observations), rng)
