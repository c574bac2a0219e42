"""Measuring a policy on a task whose steps are cheap."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.lanes import Behaviour, episode_returns
from distrl.core.seeds import generator
from distrl.envs.lanes import Copies

_MOST_COPIES = 12


class Evaluator:
    """Plays whole episodes on copies of a task, and counts their steps.

    Episodes with the same `purpose` start from the same seeds.
    """

    def __init__(self, copies: Copies, seed: int, most_steps: float = np.inf) -> None:
        self._copies, self._seed, self._most_steps = copies, seed, most_steps
        self.steps = 0

    def returns(
        self, behaviour: Behaviour, episodes: int, purpose: str, most_steps: float = np.inf
    ) -> Array:
        """Fewer episodes where they would take more than the most steps, but at least two."""

        def counted(observations: Array) -> Array:
            self.steps += len(observations)
            return behaviour(observations)

        rng, before = generator(self._seed, purpose), self.steps
        allowed = min(most_steps, self._most_steps)
        count, played = max(2, allowed / self._copies.first.time_limit), list[float]()
        while count := int(min(count, episodes - len(played), _MOST_COPIES)):
            played += episode_returns(self._copies.lanes(count, rng), counted).tolist()
            used = self.steps - before
            count = max(0, allowed - used) / used * len(played)
        return np.array(played)
