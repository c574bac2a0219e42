"""What a task's rewards say about its goal."""

from dataclasses import dataclass

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions

_FEWEST_INFORMATIVE_STEPS = 5


def reward_varies(steps: Transitions, action_set: ActionSet) -> bool:
    """Whether the reward depends on the state, prices of actions and terminal rewards aside."""
    running = steps[~steps.terminated]
    choices = action_set.nearest(running.actions)
    unusual = 0
    for choice in np.unique(choices):
        rewards = running.rewards[choices == choice]
        unusual += int((~np.isclose(rewards, np.median(rewards), rtol=1e-6, atol=0)).sum())
    if unusual < _FEWEST_INFORMATIVE_STEPS:
        return False
    # Actions between the discretised ones have prices between theirs.
    features = action_set.features(running.actions)
    terms = np.column_stack([features, features**2, np.abs(features), np.ones(len(running))])
    left = running.rewards - terms @ np.linalg.lstsq(terms, running.rewards)[0]
    return bool(left.std() > 1e-4 * running.rewards.std())


def worth_of_going_on(running_rewards: Array) -> float:
    """The value of not terminating, taken as twenty steps at the 90th percentile of the rewards.

    A high percentile is used because random actions may lose reward where skilled ones earn it.
    """
    return 20 * float(np.quantile(running_rewards, 0.9)) if running_rewards.size else 0.0


def reaches_a_goal(steps: Transitions) -> bool:
    """Whether some of their endings beat going on."""
    ended = steps.terminated
    return bool((steps.rewards[ended] >= worth_of_going_on(steps.rewards[~ended])).any())


@dataclass(frozen=True)
class Goal:
    """The kind of goal that some steps show.

    Attributes:
        reward_varies: whether the reward depends on the state.
        ends: whether a terminated episode was seen.
        ending_is_good: whether ending beats going on; if none was seen, whether it would.
        steady: whether every step that goes on pays the very same.
        pays: whether any reward is positive.
    """

    reward_varies: bool
    ends: bool
    ending_is_good: bool
    steady: bool
    pays: bool

    @classmethod
    def of(cls, steps: Transitions, action_set: ActionSet) -> "Goal":
        running = steps.rewards[~steps.terminated]
        ending = steps.rewards[steps.terminated].mean() if steps.terminated.any() else 0.0
        return cls(
            reward_varies=reward_varies(steps, action_set),
            ends=bool(steps.terminated.any()),
            ending_is_good=bool(ending >= worth_of_going_on(running)),
            steady=not (running.size and np.ptp(running)),
            pays=bool(steps.rewards.max() > 0),
        )

    @property
    def unseen(self) -> bool:
        """Whether nothing so far has told good behaviour from bad."""
        return not (self.reward_varies or self.ends)


def discovery_reward(worst_reward: float) -> float:
    """A stand-in for the reward of a goal not yet reached: worth a hundred costly steps."""
    return 100 * (abs(worst_reward) or 1.0)
