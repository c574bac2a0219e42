"""Measuring a policy on a task whose steps are cheap."""

from typing import NamedTuple

import numpy as np

from distrl.core.arrays import Array
from distrl.core.sampling import Behaviour
from distrl.core.seeds import generator
from distrl.sources.fleet import PARALLEL_ENVS, Fleet

_MOST_AT_ONCE = 2 * PARALLEL_ENVS


class Outcomes(NamedTuple):
    """Of whole episodes.

    Attributes:
        returns, scores: the task's own returns, and the same with failures charged for.
        successes: the last step's `info["is_success"]`, or NaN.
        goals: 1 for a termination that is no failure. Others have 0 if the user said that ending is
            the goal, and otherwise NaN.
    """

    returns: Array
    scores: Array
    successes: Array
    goals: Array

    @property
    def success_rate(self) -> float | None:
        """None if nothing shows that the task has a goal."""
        reached = np.fmax(self.successes, self.goals)
        return None if np.isnan(reached).all() else float(np.mean(reached == 1))


class Evaluator:
    """Plays whole episodes on copies of a task, and counts their steps.

    Episodes with the same `purpose` start from the same seeds.
    """

    def __init__(self, fleet: Fleet, seed: int, most_steps: float = np.inf) -> None:
        self._fleet, self._seed, self._most_steps = fleet, seed, most_steps
        self.steps = 0

    def play(
        self, behaviour: Behaviour | None, episodes: int, purpose: str, most_steps: float = np.inf
    ) -> Outcomes:
        """Fewer episodes where they would take more than the most steps, but at least two.

        Without a behaviour the actions are random.
        """
        rng, used = generator(self._seed, purpose), 0
        allowed = min(most_steps, self._most_steps)
        count, played = max(2, allowed / self._fleet.time_limit), list[Array]()
        while count := int(min(count, episodes - len(played), _MOST_AT_ONCE)):
            returns, steps = self._fleet.play(behaviour, count, rng)
            played, used = [*played, *returns], used + steps
            count = max(0, allowed - used) / used * len(played)
        self.steps += used
        return Outcomes(*np.array(played).T)
