"""Which terminations are failures."""

import numpy as np

from distrl.core.goals import worth_of_going_on
from distrl.core.transitions import Transitions


def least_prize(steps: Transitions) -> float:
    """The lowest last reward at which an ending is the task's goal. Any lower one is a failure.

    A goal pays more than going on would, and no less than a usual step.
    """
    running = steps.rewards[~steps.terminated]
    usual = np.median(running) if running.size else 0.0
    return float(max(np.nextafter(worth_of_going_on(running), np.inf), usual))
