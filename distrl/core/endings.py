"""Which terminations are goals and which are failures, and what a failure costs.

Where steps cost, ending an episode saves their cost, so an unpriced failure would pay. Learners
therefore see a failure's reward lowered to below the value of going on, and policy selection also
charges it for the rest of its episode. Reported returns stay the task's own.
"""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.goals import reward_varies, worth_of_going_on
from distrl.core.transitions import Transitions

Ending: TypeAlias = Literal["goal", "failure"]

# A failure costs this many times the most that going on has cost, since steps show only a part.
_MARGIN = 2.5
# The quantile of the rewards that skilled steps earn, and the share of a learner's horizon that it
# takes to reach them.
_GOOD_STEPS, _RECOVERY = 0.9, 0.1
# Any cost looks steady over fewer steps.
_STEPS_TO_SHOW_A_STEADY_COST = 30


@dataclass(frozen=True)
class EndingRule:
    """One task's rule. The default takes every ending for a goal, and so changes nothing.

    `successes` arguments hold `info["is_success"]` as 1 or 0, or NaN where it was not given.

    Attributes:
        least_goal_reward: the lowest last reward of a goal, where the task does not say.
        failure_reward: the most that a failure pays a learner.
        step_cost: what selection charges a failure for each step that its episode had left.
    """

    least_goal_reward: float = -np.inf
    failure_reward: float = np.inf
    step_cost: float = 0.0

    @classmethod
    def of(
        cls,
        steps: Transitions,
        action_set: ActionSet,
        ending: Ending | None,
        discount: float,
        horizon: int,
    ) -> "EndingRule":
        """From episodes of at most `horizon` steps, and the `ending` that the user gave, if any."""
        given = {"goal": -np.inf, "failure": np.inf}
        least = given[ending] if ending else _least_goal_reward(steps, action_set)
        if steps.terminated.all():
            return cls(least, 0.0)
        running, length = steps.rewards[~steps.terminated], round(1 / (1 - discount))
        usual, worst = float(running.mean()), _worst_stretch(steps, length, horizon)
        # Random steps may cost where skilled ones pay, and a price that is set by them would teach
        # a learner to risk nothing. So going on is valued by good steps, after a short recovery.
        going_on = min(
            length * float(np.quantile(running, _GOOD_STEPS)), _RECOVERY * length * usual
        )
        if (worst := min(worst, going_on)) >= 0:
            return cls(least, going_on)
        return cls(least, _MARGIN * worst, -min(usual, worst / length))

    def fails(self, last_rewards: Array, successes: Array | float = np.nan) -> Array:
        """Whether each termination is a failure."""
        return np.where(np.isnan(successes), last_rewards < self.least_goal_reward, successes == 0)

    def priced(self, rewards: Array, terminated: Array, successes: Array | float = np.nan) -> Array:
        """The rewards that learners see."""
        failed = terminated & self.fails(rewards, successes)
        return np.where(failed, np.minimum(rewards, self.failure_reward), rewards)

    def for_learning(self, steps: Transitions, successes: Array | float = np.nan) -> Transitions:
        return replace(steps, rewards=self.priced(steps.rewards, steps.terminated, successes))

    def charge(self, last_rewards: Array | float, steps_left: Array | int) -> Array:
        """What selection takes from the return of each episode that failed."""
        return np.maximum(last_rewards - self.failure_reward, 0) + self.step_cost * steps_left


def _least_goal_reward(steps: Transitions, action_set: ActionSet) -> float:
    """The rewards show a goal in two ways: by a bonus that outweighs going on, or by steps whose
    cost nothing but ending can lower."""
    if not (running := steps.rewards[~steps.terminated]).size:
        return float(np.nextafter(0, 1))
    if (best := running.max()) < 0 and running.size >= _STEPS_TO_SHOW_A_STEADY_COST:
        if not reward_varies(steps, action_set):
            return float(min(np.median(running), np.quantile(running, 0.01)))
        # Occasional fines change nothing, unless they lead up to the endings.
        before = steps.rewards[:-1][(steps.terminated & ~steps.first_rows)[1:]]
        if np.median(running) == best and (before == best).all():
            return float(best)
    bonus = max(worth_of_going_on(running), np.quantile(running, 0.99), 0)
    return float(np.nextafter(bonus, np.inf))


def _worst_stretch(steps: Transitions, length: int, horizon: int) -> float:
    """The lowest sum of rewards over up to `length` steps in a row, in episodes that lasted."""
    episodes = np.cumsum(steps.first_rows) - 1
    lasted = np.isin(episodes, episodes[steps.ages + 1 >= min(horizon, 3 * length)])
    kept = lasted & ~np.isin(episodes, episodes[steps.terminated])
    totals = np.concatenate([[0], np.cumsum(steps.rewards)])
    ends = np.flatnonzero(kept) + 1
    starts = ends - np.minimum(steps.ages[kept] + 1, length)
    return float((totals[ends] - totals[starts]).min(initial=np.inf))
