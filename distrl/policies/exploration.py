"""Ways to stray from a policy that move a system further than dithering does."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.lanes import Behaviour
from distrl.policies.network import QNetwork

_HOLD_EXPONENT = 1.8
_LONGEST_HOLD = 40


class Explorer:
    """Follows `guide`, but at `rate` a step starts a random action of heavy-tailed duration.

    Without a guide every action is random. It keeps one hold a lane, so it must see the same
    lanes at each call. After Dabney, Ostrovski and Barreto (2021), "εz-greedy".
    """

    def __init__(
        self,
        choices: int,
        rng: np.random.Generator,
        guide: Behaviour | None = None,
        rate: float | Array = 1.0,
    ) -> None:
        self._choices, self._rng, self._guide, self._rate = choices, rng, guide, rate
        self._held = self._left = np.zeros(0, int)

    def __call__(self, observations: Array) -> Array:
        lanes = len(observations)
        if not self._left.size:
            self._held, self._left = np.zeros((2, lanes), int)
        starting = (self._left <= 0) & (self._rng.random(lanes) < self._rate)
        if count := np.count_nonzero(starting):
            self._left[starting] = np.minimum(self._rng.zipf(_HOLD_EXPONENT, count), _LONGEST_HOLD)
            self._held[starting] = self._rng.integers(self._choices, size=count)
        holding = self._left > 0
        self._left -= 1
        if self._guide is None:
            return self._held.copy()
        return np.where(holding, self._held, self._guide(observations))


def leaning(
    policy: QNetwork, observations: Array, lanes: int, rng: np.random.Generator
) -> Behaviour:
    """`policy` with a lasting taste for some actions, different in each lane and none in the first.

    This finds what needs a whole episode of other habits, such as landing instead of hovering.
    """
    values = policy.values(observations)
    strengths = np.median(np.ptp(values, axis=1)) * np.linspace(0, 1, lanes)
    tastes = rng.normal(size=(lanes, values.shape[1])) * strengths[:, None]
    return lambda observations: (policy.values(observations) + tastes).argmax(1)


def uniform(choices: int, rng: np.random.Generator) -> Behaviour:
    """The random policy that returns are compared with."""
    return lambda observations: rng.integers(choices, size=len(observations))
